import pytest

from undome.errors import UndomeError
from undome_models.evaluation.grades import RESULT_DIRECTORY_MARKER, Answer, Grades, open_grades


def test_shuffle_differs_by_rater_and_is_stable_when_an_image_is_added():
    grades = Grades(models={}, shuffle="fixed")
    assert len({tuple(grades.shuffle_items("abc", str(rater))) for rater in range(60)}) == 6
    assert [item for item in grades.shuffle_items("abcdefg", "x") if item != "a"] == grades.shuffle_items("gfedcb", "x")


def test_results_directory_is_identified_by_content_after_renaming_and_additions():
    answers = {"kim": {"p": Answer(grades={"a": 5, "b": 1}, best=["a"])}}
    grades = Grades(
        models={"a": RESULT_DIRECTORY_MARKER, "b": RESULT_DIRECTORY_MARKER},
        results={"a": {"p": "1"}, "b": {"p": "2"}},
        answers=answers,
    )
    assert not grades.reconcile_models(grades.models, {"a": {"p": "1"}, "b": {"p": "3"}})
    assert grades.reconcile_models(grades.models, {"a": {"p": "2", "q": "4"}, "b": {"p": "1", "q": "5"}})  # swapped
    assert grades.answers["kim"]["p"] == Answer(grades={"b": 5, "a": 1}, best=["b"])


def test_answers_keyed_by_name_are_migrated_once_without_loss():
    rater_answers = {
        name: Answer(grades={"a": grade}, best=["a"]) for name, grade in (("x", 1), ("copy", 2), ("gone", 3))
    }
    grades = Grades(models={"a": "1"}, answers={"kim": rater_answers})
    for keys in ({"x": "first", "copy": "first"}, {"x": "second"}):
        grades.reconcile_images(keys)
        assert grades.answers["kim"] == {
            "first": rater_answers["x"],
            "copy": rater_answers["copy"],
            "gone": rater_answers["gone"],
        }


@pytest.mark.parametrize("text", ["notes", '{"undome_format": 1, "answers": {"kim": 3}}', '{"undome_format": 3}'])
def test_locked_mismatched_or_invalid_grades_file_is_not_overwritten(tmp_path, text):
    grades_path = tmp_path / "grades.json"
    with open_grades(grades_path, {"a": "1"}) as grades, pytest.raises(UndomeError, match="Another"):
        grades.save(grades_path)
        with open_grades(grades_path, {"a": "1"}):
            pass
    with pytest.raises(UndomeError, match="other models"), open_grades(grades_path, {"a": "2"}):
        pass
    grades_path.write_text(text)
    with pytest.raises(UndomeError, match="not a file of grades"), open_grades(grades_path, {"a": "1"}):
        pass
    assert grades_path.read_text() == text
