"""The loop that tunes either policy: update, validate, checkpoint, and keep the best."""

import importlib.util
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Protocol, TypeVar

import msgspec
import numpy as np

from tfdialog.errors import InputError
from tfdialog.nn.fitting import Checkpoint
from tfdialog.nn.summaries import Folder, log_scalars, logging_to
from tfdialog.progress import Progress

V = TypeVar("V")


class Schedule(Protocol):
    """The settings that the loop reads."""

    @property
    def steps(self) -> int: ...
    @property
    def validate_every(self) -> int: ...
    @property
    def seed(self) -> int: ...


def tune_agent(
    agent: Any,
    schedule: Schedule,
    update: Callable[[int, np.random.Generator, list[V]], Mapping[str, Any] | None],
    validate: Callable[[int], V],
    best: Callable[[list[V]], V],
    validation_type: Any,
    log_dir: Folder,
    checkpoint_dir: Folder,
) -> list[V]:
    """Tunes `agent`, leaves it with its best validated weights, and returns the validations from step 0 on.

    Args:
        agent: Its `weights` are the policy's, and its `state` is all that an update changes.
        schedule: How many updates to make, and how often to validate.
        update: Makes one update, given its step, its random numbers and the validations so far. It returns
            the figures to log, among them `reward`, or None to end the tuning.
        validate: Measures the policy after the given step. Its result holds that `step`.
        best: Picks the validation whose policy is kept.
        validation_type: What `validate` returns, for reading a checkpoint.
        log_dir: A folder for TensorBoard.
        checkpoint_dir: A folder from which an interrupted call goes on.
    """
    path = Path(checkpoint_dir, "tuning.npz") if checkpoint_dir else None
    checkpoint = Checkpoint(path, agent.state, list[validation_type])
    history: list[V] = checkpoint.position

    def record(step: int) -> None:
        history.append(validate(step))
        if best(history) is history[-1]:
            checkpoint.best_weights = [weight.numpy() for weight in agent.weights]
        checkpoint.save()

    with logging_to(log_dir):
        if not history:
            record(0)
        done = msgspec.to_builtins(history[-1])["step"]
        with Progress("tuning the policy", schedule.steps, done) as progress:
            for step in range(done + 1, schedule.steps + 1):
                figures = update(step, np.random.default_rng([schedule.seed, step]), history)
                if figures is None:
                    break
                log_scalars("policy", step, train=figures)
                if step % schedule.validate_every == 0 or step == schedule.steps:
                    record(step)
                progress.advance(note=f"reward {figures['reward']:.3f}")
    for weight, kept in zip(agent.weights, checkpoint.best_weights, strict=True):
        weight.assign(kept)
    return history


def require_agents() -> None:
    """Refuses early where TF-Agents' pins kept pip from installing it."""
    if importlib.util.find_spec("tf_agents") is None:
        raise InputError("Tuning a policy needs TF-Agents. Run: pip install --no-deps tf-agents==0.19.0")
