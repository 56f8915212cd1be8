"""Options over presets over stored recipes."""

import json
import pickle

import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st

from tests.recipe.helpers import make
from vidpack.errors import DatasetError, UsageError
from vidpack.recipe.describe import describe
from vidpack.recipe.presets import all_presets, preset_options
from vidpack.recipe.resolve import require_same, resolve_recipe, stored_recipe

CHOICES = {
    "seq": [1, 8],
    "sample": ["window", "uniform", "random"],
    "clips": ["all", 1, 4],
    "stride": [1, 3],
    "hop": [5, 16],
    "fps": [12, "30000/1001", "1/3"],
    "short": ["pad", "loop", "skip"],
    "seed": [2**63],
    "size": [64, 320, "100x150"],
    "fit": ["letterbox", "crop", "stretch"],
    "resize": [400, "330x440"],
    "crops": [1, 3, 10],
    "fill": ["1,2,3"],
    "antialias": [True, False],
    "rotate": [-12.5],
    "affine": ["0.5,0,1,0,1/3,2", "1,0,0,0,1,0"],
    "norm": ["none", "clip"],
    "mean": [0.4],
    "std": ["0.2,0.3,0.4"],
    "scale": ["1/255"],
    "channels": ["gray", "bgr"],
    "split": ["val"],
    "clip_rule": ["default", "tao", "pyslowfast", "transformers"],
    "fps_rule": ["time", "index"],
    "side_rounding": ["half-up"],
    "crop_rounding": ["floor", "ceil"],
    "crop_order": ["default", "mmaction2"],
}
preset_layers = st.sampled_from([{}, *(preset.options for preset in all_presets().values())])
pairs = [(name, value) for name, values in CHOICES.items() for value in values]
option_layers = st.lists(st.sampled_from(pairs), max_size=4).map(dict)


def accepted(*layers):
    try:
        return resolve_recipe(*layers)
    except UsageError:
        reject()


def parse_flags(text):
    options = {}
    for words in f" {text}".split(" --")[1:]:
        name, _, value = words.partition(" ")
        options[name.removeprefix("no-").replace("-", "_")] = value or not name.startswith("no-")
    return options


@settings(max_examples=400)
@given(preset_layers, option_layers)
def test_a_recipe_survives_storing_describing_and_pickling(preset, options):
    recipe = accepted(preset, options)
    loaded = stored_recipe(json.loads(json.dumps(dict(recipe))))
    assert loaded == recipe == pickle.loads(pickle.dumps(recipe))
    assert hash(loaded) == hash(recipe)
    assert resolve_recipe(parse_flags(describe(recipe))) == recipe


@settings(max_examples=600)
@given(preset_layers, option_layers)
def test_running_the_same_command_again_asks_for_the_stored_recipe(preset, options):
    stored = accepted(preset, options)
    assert resolve_recipe(stored, preset, options) == stored
    assert resolve_recipe(stored, {}, {}) == stored


NO_CROP_RULES = {"resize": None, "crop_rounding": "floor"}


@pytest.mark.parametrize(
    ("preset", "options", "also_changed"),
    [
        ("r3d_18", {"seq": 8, "clips": 2, "fps": 10, "layout": "tchw", "short": "pad"}, {}),
        ("r3d_18", {"clips": "all"}, {"clip_rule": "default"}),
        ("r3d_18", {"hop": 4}, {"clips": "all", "clip_rule": "default"}),
        ("r3d_18", {"sample": "random"}, {"clips": 1, "clip_rule": "default"}),
        (
            "r3d_18",
            {"sample": "uniform"},
            {"clips": 1, "fps": None, "clip_rule": "default", "fps_rule": "time"},
        ),
        (
            "x3d_m",
            {"sample": "uniform", "clips": 10, "fps": 30},
            {"stride": 1, "clip_rule": "default"},
        ),
        ("videomae", {"sample": "window", "stride": 4}, {"clips": "all", "clip_rule": "default"}),
        ("videomae", {"size": [112, 112]}, {}),
        ("mvit_v2_s", {"size": [256, 256]}, {}),
        ("mvit_v2_s", {"size": [320, 320]}, {"resize": None}),
        ("r3d_18", {"size": [224, 224]}, {"resize": None}),
        ("r3d_18", {"crops": 3}, {}),
        ("r3d_18", {"fit": "letterbox"}, NO_CROP_RULES),
        ("r3d_18", {"affine": [1, 0, 0, 0, 1, 0]}, {"fit": "letterbox", **NO_CROP_RULES}),
        ("tsn", {"crops": 1}, {"crop_order": "default"}),
        ("tsn", {"resize": [256, 340]}, {"side_rounding": "floor"}),
        ("slowfast", {"fit": "stretch"}, {"crops": 1, "crop_rounding": "floor"}),
        ("yolo", {"crops": 5}, {"fit": "crop"}),
        ("tao", {"resize": 256}, {"fit": "crop"}),
        ("vivit", {"norm": "half"}, {"mean": [0.5] * 3, "std": [0.5] * 3}),
        ("vivit", {"norm": "none"}, {"mean": [0] * 3, "std": None, "scale": [1] * 3}),
        ("tao", {"mean": [0.4] * 3}, {"norm": None}),
        ("tao", {"mean": [0] * 3, "scale": [2] * 3}, {"norm": None, "std": None}),
    ],
)
def test_an_override_changes_only_what_it_must(preset, options, also_changed):
    assert dict(make(preset, **options)) == {**make(preset), **options, **also_changed}


def test_a_rule_may_come_in_an_earlier_layer_than_what_it_needs():
    assert resolve_recipe({"fps_rule": "index"}, {"fps": 15}).fps_rule == "index"


def test_a_resize_given_below_the_preset_s_size_is_refused():
    with pytest.raises(UsageError, match="smaller than --size 224x224"):
        make("mvit_v2_s", resize=128)


def test_a_key_absent_from_a_stored_recipe_means_its_default():
    assert stored_recipe({"seq": 8}) == make(seq=8)


@pytest.mark.parametrize(
    ("stored", "message"),
    [({"blur": None}, "unknown key 'blur': upgrade"), ({"seq": "x"}, "damaged: --seq must be")],
)
def test_a_stored_recipe_that_can_t_be_followed_is_the_dataset_s_fault(stored, message):
    with pytest.raises(DatasetError, match=message):
        stored_recipe(stored)


@pytest.mark.parametrize(
    ("stored", "asked", "difference"),
    [
        ({}, {"size": 112}, "--size is 224x224 there and 112x112 here"),
        ({}, {"norm": "half"}, "--norm is imagenet there and half here"),
        ({}, {"fps": 7.5}, "--fps is not set there and 7.5 here"),
        ({}, {"antialias": False}, "--antialias is on there and off here"),
        (
            {"affine": "1,0,0,0,1,0"},
            {"fit": "letterbox"},
            "--affine is 1,0,0,0,1,0 there and not set here",
        ),
    ],
)
def test_a_different_recipe_is_refused_with_both_values(stored, asked, difference):
    recipe = make(**stored)
    require_same(recipe, resolve_recipe(recipe, stored))
    with pytest.raises(UsageError) as refusal:
        require_same(recipe, resolve_recipe(recipe, asked))
    assert f"({difference})" in str(refusal.value)


def test_a_scale_never_drops_a_presets_mean_silently():
    with pytest.raises(UsageError, match="can't use the mean of the preset"):
        resolve_recipe(preset_options("tao"), {"scale": 2})


def test_a_norm_beside_other_statistics_is_refused_not_ignored():
    stored = resolve_recipe({})
    with pytest.raises(UsageError, match="--norm none disagrees with the --mean and --std"):
        resolve_recipe(dict(stored, norm="none"))
    assert resolve_recipe(stored, {"norm": "none"}).scale == (1, 1, 1)
