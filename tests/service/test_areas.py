import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rig.clips import SCENE
from undome.filter.areas import exclude_areas, is_inside_areas
from undome.filter.image import clean_image, subtract_from_rgb
from undome.filter.options import Options
from undome.filter.planes import PreparedLayer
from undome.filter.yuv import Yuv

FRACTIONS = st.floats(0, 1)
POLYGONS = st.lists(st.tuples(FRACTIONS, FRACTIONS), min_size=3, max_size=8).map(tuple)
SIZE = 128, 96


def compute_depths(polygon):
    """Each pixel centre's signed distance from the polygon's edge, positive inside."""
    outline = (np.array(polygon) * SIZE).astype(np.float32)
    return np.array(
        [[cv2.pointPolygonTest(outline, (x + 0.5, y + 0.5), True) for x in range(SIZE[0])] for y in range(SIZE[1])]
    )


@given(POLYGONS, st.sampled_from([2, 4]))
def test_polygon_preserves_all_pixels_inside_and_none_far_outside(polygon, cell_size):
    image = np.full((*SIZE[::-1], 3), 150, np.uint8)
    depth = compute_depths(polygon)
    layer = exclude_areas(np.full((SIZE[1] // cell_size, SIZE[0] // cell_size, 3), 80, np.uint8), (polygon,))
    frame = Yuv.from_rgb(image)
    PreparedLayer(layer, SIZE).subtract_from(buffer := frame.to_buffer(), frame.colour, 1)
    for is_unchanged in ((subtract_from_rgb(image, layer) == image).all(2), buffer[: SIZE[1]] == frame.y):
        assert is_unchanged[depth >= 0].all()
        assert not is_unchanged[depth < -7 * cell_size].any()


def test_polygon_around_a_circle_excludes_less_than_its_bounding_box():
    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    polygon = tuple((0.5 + 0.27 * np.cos(angle), 0.5 + 0.48 * np.sin(angle)) for angle in angles)
    layer = np.full((540, 960, 3), 80, np.uint8)
    rectangle_fraction, polygon_fraction = (
        np.mean(exclude_areas(layer, (area,)) == 0) for area in ((0.23, 0.02, 0.77, 0.98), polygon)
    )
    assert polygon_fraction < 0.78 * rectangle_fraction


def test_ring_inside_an_untouched_area_leaves_the_image_unchanged(estimator):
    image = SCENE.render_reflected(0)
    unrestricted = clean_image(estimator, image, Options())
    assert not is_inside_areas(unrestricted.layer, ((0, 0, 0.5, 1),))
    inside = clean_image(estimator, image, Options(untouched=((0.1, 0, 0.9, 1),)))
    assert inside.layer is None
    assert inside.picture is image
    assert inside.confidence > 0.9
