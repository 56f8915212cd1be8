"""The transformers presets, and `--preset PATH`, against the library's processors."""

import json
import shutil

import numpy as np
import pytest
import transformers as hf
from huggingface_hub import hf_hub_download
from transformers.image_utils import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from transformers.video_utils import VideoMetadata

from tests.parity.pipelines import checked_presets, converted, level_of, passes_gate
from tests.recipe.helpers import make

IMAGENET = {"image_mean": IMAGENET_DEFAULT_MEAN, "image_std": IMAGENET_DEFAULT_STD}
PYSLOWFAST = {"image_mean": [0.45] * 3, "image_std": [0.225] * 3}


def xclip_processor(image_processor):
    return hf.XCLIPProcessor(image_processor=image_processor, tokenizer=hf.CLIPTokenizer())


MODELS = {
    "videomae": (hf.VideoMAEConfig(), hf.VideoMAEVideoProcessor(**IMAGENET)),
    "timesformer": (hf.TimesformerConfig(), hf.TimesformerVideoProcessor(**PYSLOWFAST)),
    "vivit": (hf.VivitConfig(), hf.VivitVideoProcessor()),
    "xclip": (hf.XCLIPConfig(), xclip_processor(hf.VideoMAEImageProcessor(**IMAGENET))),
    "vjepa2": (hf.VJEPA2Config(), hf.VJEPA2VideoProcessor()),
}


def clip_length(config):
    config = getattr(config, "vision_config", config)
    return getattr(config, "frames_per_clip", None) or config.num_frames


def library_frames(video, length):
    facts = VideoMetadata(total_num_frames=video.count, fps=float(video.rate))
    return hf.VideoMAEVideoProcessor().sample_frames(facts, num_frames=length).tolist()


def library_pixels(processor):
    def pipeline(rgb):
        if isinstance(processor, hf.XCLIPProcessor):
            output = processor(videos=list(rgb), return_tensors="pt")
        else:
            output = processor(list(rgb), return_tensors="pt")
        (values,) = output.values()
        return values.numpy().reshape(len(rgb), *values.shape[-3:])

    return pipeline


def assert_same_clip(video, processor, length, **options):
    (our_frames,), (ours,) = converted(video, **options)
    if length <= video.count:
        assert our_frames == library_frames(video, length)
    else:
        assert np.unique(our_frames).tolist() == list(range(video.count))
    pipeline, rgb = library_pixels(processor), video.rgb(our_frames)
    assert len(rgb) == length
    assert passes_gate(ours, pipeline(rgb), level_of(pipeline, rgb[:1]))


@pytest.mark.parametrize("name", checked_presets("transformers"))
def test_preset(video, name):
    config, processor = MODELS[name]
    assert_same_clip(video, processor, clip_length(config), preset=name)


@pytest.mark.parametrize("name", checked_presets("transformers"))
def test_a_saved_model_folder_gives_its_preset_s_recipe(name, tmp_path):
    for part in MODELS[name]:
        part.save_pretrained(tmp_path)
    assert make(tmp_path) == make(name)


def test_a_published_checkpoint_s_config(generated_video, tmp_path):
    try:
        for name in ("config.json", "preprocessor_config.json"):
            shutil.copy(hf_hub_download("microsoft/xclip-base-patch32", name), tmp_path)
    except Exception as error:
        pytest.skip(f"it can't be downloaded ({type(error).__name__})")
    assert make(tmp_path) == make("xclip")
    processor = xclip_processor(hf.AutoImageProcessor.from_pretrained(tmp_path))
    assert_same_clip(generated_video, processor, 8, preset=tmp_path)


def test_the_bare_clip_processor_is_the_xclip_preset_with_its_noted_flags(video):
    processor = xclip_processor(hf.CLIPImageProcessor())
    assert_same_clip(video, processor, 8, preset="xclip", norm="clip", interp="bicubic")


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        (hf.VideoMAEVideoProcessor, {}),
        (hf.TimesformerVideoProcessor, {}),
        (hf.VivitImageProcessor, {"do_zero_centering": True}),
        (hf.CLIPImageProcessor, {}),
        (hf.VJEPA2VideoProcessor, {"crop_size": 100, "size": 500, "default_to_square": True}),
        (hf.VideoMAEImageProcessor, {"size": 201, "crop_size": {"height": 150, "width": 200}}),
        (hf.VideoMAEVideoProcessor, {"size": 256, "default_to_square": True, "resample": 3}),
        (hf.VideoMAEVideoProcessor, {"size": [120, 160], "do_center_crop": False}),
        (hf.VideoMAEVideoProcessor, {"size": 231, "resample": 0}),
        (hf.VideoMAEVideoProcessor, {"do_rescale": False, "image_mean": 110, "image_std": 60}),
        (hf.VideoMAEVideoProcessor, {"rescale_factor": 0.01, "do_normalize": None}),
        (hf.VivitImageProcessor, {"offset": False}),
        (hf.VivitVideoProcessor, {"offset": False, "do_normalize": False}),
    ],
    ids=lambda value: getattr(value, "__name__", None) or ",".join(value),
)
def test_a_config_means_what_it_means_to_the_library(generated_video, tmp_path, kind, fields):
    key = "video_processor_type" if "VideoProcessor" in kind.__name__ else "image_processor_type"
    (tmp_path / "preprocessor_config.json").write_text(json.dumps({key: kind.__name__} | fields))
    (tmp_path / "config.json").write_text(json.dumps({"num_frames": 4}))
    assert_same_clip(generated_video, kind.from_pretrained(tmp_path), 4, preset=tmp_path)
