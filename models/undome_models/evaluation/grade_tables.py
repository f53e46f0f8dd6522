"""Summary tables of the raters' grades."""

from collections import Counter
from statistics import fmean

from undome_models.evaluation.grades import Grades
from undome_models.evaluation.tables import Table


def build_model_table(grades: Grades) -> Table:
    answers = [answer for rater_answers in grades.answers.values() for answer in rater_answers.values()]
    votes = Counter((model, len(answer.best) > 1) for answer in answers for model in answer.best)
    vote_columns = {"Voted best": False} | ({"Tied for best": True} if any(is_tie for _, is_tie in votes) else {})
    rows = []
    for model in grades.models if answers else ():
        counts = Counter(answer.grades[model] for answer in answers)
        numbers = [
            *(counts[grade] for grade in range(1, 6)),
            *(votes[model, is_tie] for is_tie in vote_columns.values()),
        ]
        rows.append((model, f"{fmean(counts.elements()):.3f}", *map(str, numbers)))
    return Table(("Model", "Mean grade", "1s", "2s", "3s", "4s", "5s", *vote_columns), rows)


def build_rater_table(grades: Grades) -> Table:
    rows = [
        (
            grades.raters.get(rater, rater),
            str(len(rater_answers)),
            *(f"{fmean(answer.grades[model] for answer in rater_answers.values()):.3f}" for model in grades.models),
        )
        for rater, rater_answers in grades.answers.items()
        if rater_answers
    ]
    return Table(("Rater", "Pictures", *(f"Mean for {model}" for model in grades.models)), rows)
