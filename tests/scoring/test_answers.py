"""Which answers say the same, for a user's own tasks."""

import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reactune.scoring.answers import answer_f1, answer_key, contains, same_answer

ALIKE = [
    ("The Hague.", "hague"),
    ("$1,250.00", "1250"),
    ("a", "A"),
    ("O\u2019Brien", "O'Brien"),
    ("\u22125", "-5"),
    ("「東京」", "東京"),
    ("好\uff01", "好"),
    ("\uff11\uff12", "12"),
    ("cafe\u0301", "café"),
    (".5", "0.5"),
    ("€ 18", "18"),
]
UNLIKE = [
    ("-5", "5"),
    ("1.5", "15"),
    ("7", "007"),
    ("", "A"),
    ("1.5 kg", "15 kg"),
    ("C", "C++"),
    (".5 mg", "5 mg"),
    ("x != 3", "x = 3"),
    ("$5", "5%"),
    ("O blood", "O- blood"),
    ("2/3", "2*3"),
    ("3-4", "3/4"),
    ("B", "A, B"),
    ("Gate 12", "Gate A 12"),
    ("annlee", "ann_lee"),
    ("दिल", "दाल"),
]


@pytest.mark.parametrize(("answer", "expected"), ALIKE)
def test_answers_that_agree(answer, expected):
    assert (same_answer(answer, expected), answer_key(answer)) == (True, answer_key(expected))


@pytest.mark.parametrize(("answer", "expected"), UNLIKE)
def test_answers_that_differ(answer, expected):
    assert (same_answer(answer, expected), contains(answer, expected)) == (False, False)
    assert answer_f1(answer, expected) < 1


@pytest.mark.parametrize(("answer", "expected"), [("東京にあります", "東京"), ("서울에 있습니다", "서울")])
def test_a_word_need_not_stand_between_spaces(answer, expected):
    assert contains(answer, expected)
    assert 0 < answer_f1(answer, expected) < 1


def test_a_number_in_chinese_characters_is_whole():
    assert [contains(answer, "五") for answer in ("答案是五。", "五个", "十五", "五十")] == [True, True, False, False]


@given(st.text(st.characters(codec="utf-8"), min_size=1))
def test_any_answer_is_itself_in_either_unicode_form(text):
    assert same_answer(unicodedata.normalize("NFD", text), text)


@given(*[st.decimals(-(10**6), 10**6, places=2)] * 2)
def test_numbers_agree_only_by_value(first, second):
    assert same_answer(f"{first:,}", f"{first:.4f}")
    assert same_answer(f"{first:,}", str(second)) == (first == second)
