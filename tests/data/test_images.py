import tracemalloc

import numpy as np
import pytest
from onnx import TensorProto
from PIL import Image

from bench.core.errors import BenchError
from tests.data.reading import read, taking

PLAIN = {"scale": 1}


def picture(height=8, width=8):
    """Red above, blue below, and a green column on the left."""
    pixels = np.zeros((height, width, 3), np.uint8)
    pixels[: height // 2, :, 0] = pixels[height // 2 :, :, 2] = 255
    pixels[:, : width // 4] = 0, 255, 0
    return Image.fromarray(pixels)


def saved(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)
    return path.name


def test_the_model_gives_layout_size_and_type(tmp_path):
    name, pixels = saved(tmp_path / "a.png", picture()), np.asarray(picture())
    keys = {"mean": [0.5, 0.4, 0.3], "std": 0.25}
    first = read(taking(tmp_path, x=["n", 3, 8, 8]), data=name, preprocess=keys)
    np.testing.assert_allclose(first.arrays[0][0].transpose(1, 2, 0), (pixels / 255 - keys["mean"]) / 0.25, atol=1e-6)
    assert "minus the mean 0.5, 0.4, 0.3" in first.said
    last = read(taking(tmp_path, x=([1, 8, 8, 3], TensorProto.UINT8)), data=name, preprocess={"channels": "BGR"})
    assert (last.arrays[0].dtype, last.arrays[0].tolist()) == (np.uint8, [pixels[..., ::-1].tolist()])
    assert np.array_equal(Image.open(last.workload.previews[0].image), pixels)
    grey = read(taking(tmp_path, x=[1, 1, 4, 4]), data=name)
    assert (grey.arrays[0].shape, "guessed_preprocessing" in grey.warnings) == ((1, 1, 4, 4), True)


def test_a_mean_in_pixel_units_is_not_scaled(tmp_path):
    found = read(
        taking(tmp_path, x=[3, 8, 8]),
        data=saved(tmp_path / "a.png", picture()),
        preprocess={"mean": 127.5, "std": 127.5},
    )
    assert (found.arrays[0].min(), found.arrays[0].max()) == (-1, 1)


def test_turned_grey_cmyk_deep_and_transparent_images_come_out_right(tmp_path):
    folder, exif = tmp_path / "photos", Image.Exif()
    exif[0x0112] = 6
    saved(folder / "1.JPG", picture(32, 32).rotate(90), format="JPEG", exif=exif, quality=100, subsampling=0)
    saved(folder / "2.jpg", picture(32, 32).convert("CMYK"), quality=100)
    saved(folder / "3.png", Image.new("L", (32, 32), 70))
    saved(folder / "4.png", Image.fromarray(np.full((32, 32), 70 * 257, np.uint16)))
    saved(folder / "5.png", Image.new("RGBA", (32, 32), (9, 9, 9, 0)))
    saved(folder / "6.gif", Image.new("P", (32, 32), 0), transparency=0)
    for clutter in (".DS_Store", "._1.JPG", "Thumbs.db", "notes.docx"):
        (folder / clutter).write_bytes(b"x")
    found = read(taking(tmp_path, x=[1, 32, 32, 3]), data="photos", preprocess=PLAIN)
    for array, wanted in zip(found.arrays, [np.asarray(picture(32, 32))] * 2 + [70, 70, 255, 255], strict=True):
        assert np.abs(array - wanted).max() <= 4
    assert "1 turned upright" in found.said
    assert "not images: notes.docx." in found.said
    assert len(read(tmp_path / "m.onnx", data="photos/*.jpg").arrays) == 2


@pytest.mark.parametrize(("fit", "corner"), [("crop", [255, 0, 0]), ("stretch", [0, 255, 0]), ("pad", [114] * 3)])
def test_another_aspect_is_cropped_stretched_or_padded(tmp_path, fit, corner):
    name = saved(tmp_path / "a.png", picture(16, 64))
    (array,) = read(taking(tmp_path, x=[1, "h", "w", 3]), data=name, preprocess=PLAIN | {"size": 16, "fit": fit}).arrays
    assert (array.shape, array[0, 0, 0].tolist()) == ((1, 16, 16, 3), corner)


def test_a_shape_resizes_and_a_value_holds_over_the_data(tmp_path):
    model, name = taking(tmp_path, x=["n", 3, "h", "w"], gain=[1]), saved(tmp_path / "a.png", picture())
    (feed,) = read(model, data=name, inputs={"x": {"shape": "2x3x4x6"}, "gain": {"value": 7}}).feeds
    assert (feed["x"].shape, feed["gain"].tolist()) == ((2, 3, 4, 6), [7])
    assert read(model, data=name, dims={"h": 4, "w": 4}).arrays[0].shape == (1, 3, 4, 4)
    with pytest.raises(BenchError, match=r"preprocess\.size: input 'x' takes 4x4"):
        read(model, data=name, dims={"h": 4, "w": 4}, preprocess={"size": 8})


@pytest.mark.parametrize("content", [b"", b"not an image", None])
def test_an_unreadable_image_is_named(tmp_path, content):
    saved(tmp_path / "photos/a.jpg", picture(64, 64))
    (tmp_path / "photos/b.jpg").write_bytes(
        (tmp_path / "photos/a.jpg").read_bytes()[:-80] if content is None else content
    )
    with pytest.raises(BenchError, match=r"Cannot read .*b\.jpg as an image"):
        read(taking(tmp_path, x=[1, 3, 8, 8]), data="photos")


def test_memory_does_not_grow_with_the_samples(tmp_path):
    model = taking(tmp_path, x=[1, 3, 128, 128])

    def peak(count):
        for number in range(count):
            saved(tmp_path / f"{count}/{number % 3}/{number}.png", picture())
        tracemalloc.start()
        assert len(read(model, data=str(count)).workload.scored_feeds) == count
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    peak(3)
    # Now and then Python enlarges its table of interned strings, by megabytes.
    assert min(peak(60), peak(61)) - peak(6) < 3 * 4 * 3 * 128 * 128
