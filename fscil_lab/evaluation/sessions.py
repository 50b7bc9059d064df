"""Taking a learner through the sessions. One evaluation serves every method and head."""

import numpy as np

from fscil_lab import storage
from fscil_lab.datasets.benchmark import Benchmark
from fscil_lab.datasets.plantvillage import paper_test_sizes
from fscil_lab.encoders.encoder import NOT_STATED
from fscil_lab.errors import FscilError
from fscil_lab.evaluation.metrics import Session, score_session, session_matrix
from fscil_lab.evaluation.result import Result, Setup
from fscil_lab.features.features import Features
from fscil_lab.heads.learner import Learner

MAX_DRAWS = 10_000


def predict_sessions(learner: Learner, benchmark: Benchmark, shots: np.ndarray) -> list[np.ndarray]:
    """For each session, the class predicted for each of its test images."""
    protocol = benchmark.protocol

    def scores(session: int) -> np.ndarray:
        rows = benchmark.test_rows(session)
        values, expected = learner.score(rows), (len(rows), protocol.seen(session))
        if values.shape != expected or values.sum().isnan():
            raise FscilError(
                f"{learner.label} must give scores of shape {expected}, none of them NaN, in "
                f"session {session}. Their shape was {tuple(values.shape)}."
            )
        return values.cpu().numpy()

    learner.restart()
    if learner.independent:  # then every session's scores are a corner of the last one's
        learner.learn(shots)
        final = scores(protocol.sessions)
        seen = np.array([protocol.seen(t) for t in range(protocol.sessions + 1)])
        tested = np.searchsorted(benchmark.labels[benchmark.test], seen)
        best, peak, predictions = np.zeros(len(final), np.int64), np.full(len(final), -np.inf), []
        for images, first, classes in zip(tested, [0, *seen], seen, strict=False):
            arrived = final[:, first:classes].argmax(1) + first
            score = np.take_along_axis(final, arrived[:, None], 1)[:, 0]
            best, peak = np.where(score > peak, arrived, best), np.maximum(score, peak)
            predictions.append(best[:images].copy())
        return predictions

    predictions = [scores(0).argmax(1)]
    for session, new in enumerate(np.split(shots, protocol.sessions), 1):
        learner.learn(new)
        predictions.append(scores(session).argmax(1))
    return predictions


def run_sessions(
    learner: Learner, features: Features, draws: int = 0, benchmark: Benchmark | None = None
) -> Result:
    """Score the benchmark's own shots, and `draws` random redraws of them."""
    benchmark = benchmark or features.benchmark
    protocol, labels = benchmark.protocol, benchmark.labels[benchmark.test]
    if draws and not 2 <= draws <= MAX_DRAWS:
        raise FscilError(
            f"draws must be 0, or from 2 to {MAX_DRAWS:,} for an interval; not {draws}."
        )
    if draws and len(benchmark.pool) == benchmark.shots.size:
        raise FscilError("The shots are all the training images there are, so none can be redrawn.")

    weights = paper_test_sizes(benchmark)

    def score(predictions: list[np.ndarray]) -> list[Session]:
        return [
            score_session(session, protocol, labels[: len(predicted)], predicted, weights)
            for session, predicted in enumerate(predictions)
        ]

    predictions = predict_sessions(learner, benchmark, benchmark.shots)
    redrawn = [
        score(predict_sessions(learner, benchmark, benchmark.draw_shots(seed)))
        for seed in range(draws)
    ]
    setup = describe(learner, features, benchmark)
    drawn_from = benchmark.most_shots if draws else 0
    sessions, matrix = score(predictions), session_matrix(protocol, labels, predictions)
    return Result(
        setup,
        protocol,
        benchmark.classes,
        sessions,
        labels,
        predictions,
        redrawn,
        drawn_from,
        matrix,
    )


def describe(learner: Learner, features: Features, benchmark: Benchmark) -> Setup:
    history, ids = features.encoder.history, benchmark.images.ids
    pretraining = history.pretraining
    if benchmark.name == "miniimagenet" and pretraining not in ("none", NOT_STATED):
        pretraining += ", which has seen these classes"
    scored = [ids[row] for row in np.append(benchmark.shots, benchmark.test).tolist()]
    (parameters, flops), (keeps, class_bytes) = features.encoder.cost, learner.memory()
    return Setup(
        model=history.name,
        backbone=features.encoder.backbone,
        pretraining=pretraining,
        scale=history.scale,
        head=learner.label,
        mirror=features.mirror,
        dataset=benchmark.name,
        data=benchmark.title,
        standing=benchmark.standing,
        published_split=benchmark.published,
        split=storage.digest(benchmark.title, benchmark.classes, len(benchmark.base), scored),
        features=features.origin,
        seed=history.seed,
        validation=benchmark.is_validation,
        image_size=features.encoder.transform.size if parameters else None,
        parameters=parameters or None,
        flops=flops * features.encoder.copies * (1 + features.mirror) or None,
        keeps=keeps,
        class_bytes=class_bytes,
        pictures=_pictures(features, benchmark),
    )


def _pictures(features: Features, benchmark: Benchmark) -> str:
    if (digests := features.digests) is None:
        return ""
    parts = benchmark.base, benchmark.shots.ravel(), benchmark.test
    labelled = [np.sort(digests[rows] ^ benchmark.labels[rows]).tobytes() for rows in parts]
    return storage.digest(*labelled)
