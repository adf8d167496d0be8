import pytest

from covidscreen.errors import RecipeError
from covidscreen.learning.recipes import load_recipe, load_recipes, shipped, to_toml


@pytest.mark.parametrize("name", shipped())
def test_every_shipped_recipe_survives_being_written_out(name, tmp_path):
    for recipe in load_recipes(name):
        (tmp_path / "copy.toml").write_text(to_toml(recipe))
        assert load_recipe(str(tmp_path / "copy.toml")) == recipe


def test_the_papers_settings_are_the_defaults():
    inception, resnet = (m.fine_tune for m in load_recipe("multi-covid-net").backbones)
    assert (inception.momentum, inception.learning_rate, inception.epochs) == (0.5224, 0.0549, 7)
    assert (resnet.momentum, resnet.learning_rate, resnet.batch_size) == (0.75, 0.065, 32)
    tuned = [member.fine_tune is not None for member in load_recipe("multi-deep").backbones]
    assert tuned == [True, False, True, False]
    networks = {m.name for recipe in load_recipes("multi-cnn-networks") for m in recipe.backbones}
    assert len(networks) == 10


def test_replaced_backbones_keep_their_own_settings_or_take_the_recipes():
    recipe = load_recipe("multi-covid-net").with_backbones("inception_v3.tv_in1k, resnet18@128")
    assert [(m.size, m.fine_tune.epochs) for m in recipe.backbones] == [(224, 7), (128, 6)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('backbones = ["a"]\nbackbone = 1', "backbone: Extra inputs"),
        ("backbones = []", "backbones"),
        ('backbones = ["a", "a"]', "listed twice"),
        ('backbones = ["a@huge"]', "size must be"),
        ('backbones = ["a"]\nclassifier = { kind = "logistic", c = 1 }', "does not use c"),
        ('backbones = ["a"]\nclassifier = { kind = "softmax" }', "fine-tuned"),
        ('backbones = ["a"]\nfine_tune = { epoch = 1 }', "epoch"),
        ('extends = "nothing"', "not a shipped recipe"),
        ("backbones = [", "not valid TOML"),
    ],
)
def test_a_mistake_is_named(text, cause, tmp_path):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(RecipeError, match=cause):
        load_recipe(str(tmp_path / "mine.toml"))
