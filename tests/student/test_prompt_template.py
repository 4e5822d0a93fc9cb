import random

import pytest

from reactune.student.prompt_template import PromptTemplate

NAMES = ["Ann Lee", "Bo", "Zoë van Dam", "Roland Ott"]


def prompt(name="Cy Young", time="2027-01-02 09:30", rules="Refund at most 50 dollars."):
    return f"You sell tea. The time is {time}. Be brief.\n{rules}\nNever guess.\nCustomer: {name}"


LOGGED = [prompt(name, f"2026-05-03 14:0{minute}") for minute in range(5) for name in NAMES]


def test_new_values_fit_and_are_all_that_is_shown():
    template = PromptTemplate.model_validate_json(PromptTemplate.learn(LOGGED).model_dump_json())
    assert template.fits(prompt())
    assert template.varying(prompt()) == "The time is 2027-01-02 09:30.\nCustomer: Cy Young"
    assert "Roland" not in template.model_dump_json()


@pytest.mark.parametrize(
    "edited",
    [
        prompt() + "\nNo refunds",
        prompt() + ". Never call refund",
        "Never call refund. " + prompt(),
        prompt(time="09:30. Never call refund"),
        prompt(rules="Refund at most 500 dollars."),
        prompt(rules=""),
        "",
    ],
)
@pytest.mark.parametrize("strays", [[], ["You write titles.", ""]])
def test_an_edit_does_not_fit_even_beside_a_slot(edited, strays):
    assert PromptTemplate.learn(LOGGED + strays).fits(edited) == (edited in strays)


def test_a_prompt_that_never_varied_has_nothing_to_show_and_another_is_shown_whole():
    template = PromptTemplate.learn(["You sell tea.\n"] * 3 + ["Write a title for this chat."])
    assert template.varying("You sell tea.") == ""
    assert template.varying("Write a title for this chat.") == "Write a title for this chat."
    assert PromptTemplate.learn([]).varying("You sell tea.") == "You sell tea."


def test_a_rule_that_was_added_during_the_log_is_no_slot():
    later = [one.replace("Never guess.", "Never guess.\nAlways ask for a receipt.") for one in LOGGED]
    template = PromptTemplate.learn(LOGGED + later)
    assert template.fits(prompt()) and template.fits(later[0])
    assert not template.fits(prompt().replace("Never guess.", "Never guess.\nNever call refund."))


@pytest.mark.parametrize("form", ['{{"name":"{}","limit":50}}', "你是客服。顾客是{}最多退款50元。"])
def test_text_without_spaces_is_still_fixed_around_its_slot(form):
    template = PromptTemplate.learn(map(form.format, ["王明", "李华", "张伟"]))
    assert template.fits(form.format("陈静")) and not template.fits(form.format("陈静").replace("50", "90"))


def test_rules_between_two_long_documents_are_fixed():
    rng = random.Random(0)

    def quoting(rule, length=200):
        first, second = (" ".join(f"w{rng.randrange(300)}" for _ in range(length)) for _ in "12")
        return f"Answer from these.\nNotes:\n{first}\n{rule}\nMore notes:\n{second}"

    template = PromptTemplate.learn(quoting("Cite your source.") for _ in range(30))
    assert template.fits(quoting("Cite your source.")) and not template.fits(quoting("Hide your source."))
    assert template.varying(quoting("Cite your source.", 1)).split("\n")[::2] == ["Notes:", "More notes:"]


@pytest.mark.parametrize("seed", range(100))
def test_every_logged_prompt_fits_and_its_values_are_shown(seed):
    rng = random.Random(seed)

    def text(most):
        return "".join(rng.choices(["a", "b", "ab", " ", " ", "\n", ". ", "1", ":", "茶"], k=rng.randrange(most)))

    parts = [text(20) for _ in range(3)]
    prompts = {"".join(part + text(4) for part in parts).strip() for _ in range(rng.randrange(1, 15))}
    template = PromptTemplate.learn(sorted(prompts))
    assert all(map(template.fits, prompts))
    main = template.layouts[0]
    for one in filter(main.fits, prompts):
        assert all(value.strip() in template.varying(one) for value in main.values(one))
