import json

import pytest

import reactune
from reactune.benchmarks.webshop.env import WebshopConfig, WebshopEnv
from tests.support import play


def product(asin, name, pricing, query="shirts", category="Men \u203a Tops", **options):
    choices = {key: [{"value": value, "image": None} for value in values] for key, values in options.items()}
    return {
        **{"asin": asin, "name": name, "pricing": pricing, "query": query, "product_category": category},
        **{"full_description": "Soft.", "small_description": "Machine wash", "customization_options": choices or ""},
    }


PRODUCTS = [
    product("A1", "Linen Summer Shirt", "$12.50", Color=["Red", "Blue/White"], Size=["Small"]),
    product("A2", "Linen Winter Shirt", "$1,200.00 - $1,300.00"),
    product("A3", "Linen Napkin", "", "napkins", "Home"),
    product("A4", "Steel Kettle", "$5", "kettles", "Home"),
]
WISH = {"instruction": "I want a linen shirt.", "instruction_attributes": ["machine wash", "slim fit"]}


@pytest.fixture
def shop(tmp_path):
    """The official files, and the one goal that a person wrote."""
    attributes = {"A1": {"attributes": ["fit, slim"], **WISH}, "A2": {"attributes": ["slim fit"]}}
    human = {"A1": [WISH | {"instruction_options": ["blue white"]}]}
    for name, content in {"shuffle_1000": PRODUCTS, "ins_v2_1000": attributes, "human_ins": human}.items():
        (tmp_path / f"items_{name}.json").write_text(json.dumps(content))
    env = WebshopEnv(WebshopConfig(folder=tmp_path, goals="human"), 0)
    [task] = env.tasks.collect + env.tasks.held_out
    return env, task


@pytest.mark.parametrize(
    ("clicks", "reward"),
    [
        (["A1", "Blue | White"], 1),
        (["a1", "blue | white", "red"], 3 / 4),
        (["A1", "blue | white", "< Prev", "A1"], 3 / 4),
        (["A1", "blue | white", "Features", "< Prev"], 1),
        (["A2"], 2 / 4),
        (["A3"], 1 / 4),
    ],
)
def test_the_reward_counts_attributes_options_and_price(shop, clicks, reward):
    episode = play(*shop, [("search", "linen"), *(("click", one) for one in [*clicks, "[Buy Now]"])])
    assert (episode.score, episode.success, episode.stop_reason) == (reward, reward == 1, "finished")


def test_another_type_of_product_earns_nothing(shop):
    assert play(*shop, [("search", "kettle"), ("click", "A4"), ("click", "Buy Now")]).score == 0


def test_only_what_a_page_shows_can_be_clicked(shop):
    steps = [("click", "A1"), ("search", "soft"), ("click", "Buy Now"), ("click", "Next >"), ("click", "Next >")]
    episode = play(*shop, steps)
    assert [step.invalid for step in episode.steps[:5]] == [True, False, True, False, True]
    assert [episode.steps[n].observation.count("[A") for n in (1, 3)] == [3, 1]
    assert (episode.success, play(*shop).success) == (False, True)


def test_real_goals_are_split_by_product_and_the_guide_meets_most(real_data):
    env = WebshopEnv(WebshopConfig(eval_tasks=None), 0)
    train, held_out = env.tasks.collect, env.tasks.held_out
    assert len(train) + len(held_out) == 6901  # of the 6,910, nine repeat another
    assert {task.group for task in train}.isdisjoint(task.group for task in held_out)
    episodes = [play(env, task, max_steps=14) for task in train[:100]]
    assert sum(one.success for one in episodes) > 75
    assert all(one.success or one.steps[-1].tool == "finish" for one in episodes)  # it gives up, and never buys amiss
    assert not any(step.fault for one in episodes for step in one.steps)
    assert [one.steps[-1].input for one in env.exemplars] == ["Buy Now"] * 4


def test_a_method_without_tools_is_refused(real_data, tmp_path):
    with pytest.raises(reactune.InputError, match="cot calls no tool"):
        reactune.run("webshop-cpu", out=tmp_path, settings={"compare.arms": ["student-few-shot+cot-sc"]}, quiet=True)
