"""Files in third-party layouts, with random weights. The layouts are defined here independently of the product's."""

import torch
from safetensors.torch import save_file

VGG19 = {0: 64, 2: 64, 5: 128, 7: 128} | dict.fromkeys((10, 12, 14, 16), 256)
VGG19 |= dict.fromkeys((19, 21, 23, 25, 28, 30, 32, 34), 512)


def _create_layers(shapes, scale):
    generator = torch.Generator().manual_seed(0)
    weights = {}
    for name, shape in shapes.items():
        weights[f"{name}.weight"] = (
            torch.randn(shape, generator=generator) * scale / torch.Size(shape[1:]).numel() ** 0.5
        )
        if ".stages." not in name:
            weights[f"{name}.bias"] = torch.zeros(shape[0])
    return weights


def write_vgg(path):
    input_channels = (3, *VGG19.values())
    shapes = {
        f"features.{index}": (width, input_width, 3, 3)
        for (index, width), input_width in zip(VGG19.items(), input_channels, strict=False)
    }
    save_file(_create_layers(shapes | {"head.fc": (4, 4)}, 2**0.5), path)
    return path


def create_published_errnet(input_channels=1475):
    square = (256, 256, 3, 3)
    block = {"conv1.conv2d": square, "conv2.conv2d": square, "se_layer.fc.0": (32, 256), "se_layer.fc.2": (256, 32)}
    shapes = {"conv1.conv2d": (256, input_channels, 1, 1), "conv2.conv2d": square, "conv3.conv2d": square}
    shapes |= {f"res_module.{index}.{name}": shape for index in range(13) for name, shape in block.items()}
    shapes |= {"deconv1.conv2d": (256, 256, 4, 4), "deconv2.conv2d": square}
    shapes |= {f"pyramid_module.stages.{index}.1": (64, 256, 1, 1) for index in range(4)}
    shapes |= {"pyramid_module.bottleneck": (256, 512, 1, 1), "deconv3.conv2d": (3, 256, 1, 1)}
    weights = _create_layers(shapes, 1)
    weights["deconv3.conv2d.bias"] += 0.2
    adam = {
        "state": {0: {"step": 463920, "exp_avg": torch.zeros(2)}},
        "param_groups": [{"lr": 1e-5, "betas": (0.9, 0.999)}],
    }
    return {"icnn": weights, "opt_g": adam, "epoch": 60, "iterations": 463920}


def save_legacy_checkpoint(contents, path):
    torch.save(contents, path, _use_new_zipfile_serialization=False)
    return path
