"""The ring filter as one module, from RGB images to cleaned RGB images. It follows `undome.filter.image`."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from undome.filter.estimate import DEFAULT_MIN_CONFIDENCE, MIN_SCREENING_FRACTION
from undome.filter.sample import Sample
from undome.filter.tiling import SEGMENT, plan_all_tiles
from undome.filter.tone import CURVE, compute_headroom, subtract_light
from undome.filter.yuv import BT709, GREY_TOLERANCE, JPEG_COLOUR, NEUTRAL_CHROMA, Yuv
from undome_export.stages import Stages, encode_light
from undome_export.stitching import TileTables

INPUT = "image"
OUTPUTS = ("cleaned", "confidence")


def _resize_planes(planes: Tensor, shape: tuple[int, ...]) -> Tensor:
    """As the filter's `resize_plane`, in whole levels. Pooling approximates area averaging, which TensorRT lacks."""
    if planes.shape[2:] == shape:
        return planes
    if planes.shape[3] > 2 * shape[1]:
        factors = [max(1, side // target) for side, target in zip(planes.shape[2:], shape, strict=True)]
        oversampled_shape = [target * factor for target, factor in zip(shape, factors, strict=True)]
        return functional.avg_pool2d(
            functional.interpolate(planes, oversampled_shape, mode="bilinear"), factors
        ).round()
    resized = functional.interpolate(planes, shape, mode="bilinear")
    # OpenCV rounds ties up when it halves a plane. At other ratios its fixed-point arithmetic has almost no bias.
    return (resized + 0.5).floor() if planes.shape[3] == 2 * shape[1] else resized.round()


def _pad_planes(planes: Tensor, shape: tuple[int, ...]) -> Tensor:
    return functional.pad(planes, (0, shape[1] - planes.shape[3], 0, shape[0] - planes.shape[2]), mode="replicate")


def _mix_channels(rgb: Tensor, weights: list[float]) -> Tensor:
    red, green, blue = rgb.split(1, dim=1)
    return red * weights[0] + green * weights[1] + blue * weights[2]


class StandaloneFilter(nn.Module):
    """For images of one `size`. Every tile runs, so the tile tables are constants."""

    colour: Tensor
    aspect: Tensor

    def __init__(self, stages: Stages, size: tuple[int, int], tile_by_tile: bool) -> None:
        super().__init__()
        self.stages = stages
        # The frame's shapes at each step are read from the service's own preprocessing of a blank image.
        frame = Yuv.from_rgb(np.zeros((size[1], size[0], 3), np.uint8))
        working_sample = Sample.from_frame(frame)
        sample = working_sample if tile_by_tile else working_sample.upscale_if_small()
        inputs = sample.create_inputs()
        self._luma_shapes = [step.y.shape for step in (working_sample.frame, sample.frame)]
        self._chroma_shapes = [step.u.shape for step in (frame, working_sample.frame, sample.frame)]
        self._padded_shapes = [inputs[name].shape[2:] for name in ("luma", "chroma")]
        tables = plan_all_tiles(sample.grid)
        self.tile_count = len(tables["segments"])
        for name, array in (tables | {"colour": inputs["colour"], "aspect": inputs["aspect"]}).items():
            self.register_buffer(name, torch.tensor(array))
        self.eval()

    def _convert_to_planes(self, rgb: Tensor) -> tuple[Tensor, Tensor]:
        """The rounding matches the service's 8-bit planes."""
        luma, blue, red = ((_mix_channels(rgb, row) + row[3]).round() for row in JPEG_COLOUR.from_rgb.tolist())
        chroma = torch.cat([blue, red], dim=1).clip(max=255)
        for shape in self._luma_shapes:
            luma = _resize_planes(luma, shape)
        for shape in self._chroma_shapes:
            chroma = _resize_planes(chroma, shape)
        return luma, chroma

    def _estimate_codes(self, rgb: Tensor) -> tuple[Tensor, Tensor]:
        """The layers at half the working size, and the confidences."""
        luma, chroma = self._convert_to_planes(rgb)
        tables = TileTables(*map(self.get_buffer, TileTables._fields))
        batch_size = rgb.shape[0]
        coarse, light = self.stages(
            *map(_pad_planes, (luma, chroma), self._padded_shapes, strict=True),
            self.colour.expand(batch_size, -1, -1),
            self.aspect.expand(batch_size),
            tables,
        )
        padded_rows, padded_columns = self._padded_shapes[1]
        assert light.shape[2] * SEGMENT == padded_rows * padded_columns
        light = light.reshape(batch_size, 3, padded_rows, padded_columns)[:, :, : chroma.shape[2], : chroma.shape[3]]
        codes = encode_light(light).round()
        is_grey = (chroma[:, :, ::4] - NEUTRAL_CHROMA).abs().amax(dim=(1, 2, 3), keepdim=True) <= GREY_TOLERANCE
        is_screened_out = coarse.screening_score < MIN_SCREENING_FRACTION * DEFAULT_MIN_CONFIDENCE
        return (
            torch.where(is_grey, _mix_channels(codes, list(BT709)).round(), codes),
            torch.where(is_screened_out, coarse.screening_score, coarse.confidence),
        )

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        rgb = image.float().permute(0, 3, 1, 2)  # TensorRT allows uint8 only at a graph's inputs and outputs
        codes, confidence = self._estimate_codes(rgb)
        light = CURVE.decode(rgb / 255)
        layer = (_resize_planes(codes, rgb.shape[2:]) / 255).square() * compute_headroom(
            light.amax(dim=1, keepdim=True)
        )
        removed = ((CURVE.encode(light) - CURVE.encode(subtract_light(light, layer))) * 255).round().relu()
        cleaned = torch.where(confidence[:, None, None, None] >= DEFAULT_MIN_CONFIDENCE, (rgb - removed).relu(), rgb)
        return cleaned.permute(0, 2, 3, 1).to(torch.uint8), confidence
