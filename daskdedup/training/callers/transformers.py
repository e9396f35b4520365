"""transformers' `Trainer`, which resumes by its own count of steps."""

from typing import Any

from daskdedup.errors import warn
from daskdedup.training.callers.stack import frames, wrappers


def epoch(sampler: Any) -> int | None:
    """The epoch that `Trainer` is beginning. Its `set_epoch` is lost when it skips batches."""
    found: int | None = _loop(sampler).get("epoch")
    return found


def check_resume(sampler: Any) -> None:
    """Warn if `Trainer` resumes with steps of another size, and so at another row."""
    loop = _loop(sampler)
    steps, batches = loop.get("num_update_steps_per_epoch"), loop.get("steps_in_epoch")
    if not (loop.get("resume_from_checkpoint") and steps and batches and sampler.num_samples):
        return
    arguments, state = loop["self"].args, loop["self"].state
    epochs, step = divmod(state.global_step, steps)
    if arguments.ignore_data_skip or not loop.get("epoch") == loop.get("epochs_trained") == epochs:
        return
    share = arguments.gradient_accumulation_steps / batches  # of an epoch, in one step
    saved, now = state.epoch or 0, epochs + step * share
    # An epoch's last step may be short, by an amount that depends on the number of ranks.
    if abs(now - saved) > step * share * share + 1e-9:
        warn(
            f"the checkpoint was saved after {saved:.4g} epochs, but Trainer resumes after "
            f"{now:.4g}, so rows are repeated or missed: keep the product of ranks, "
            "per_device_train_batch_size and gradient_accumulation_steps as it was"
        )


def check_loaded(sampler: Any) -> None:
    """Warn if `Trainer` skips batches of a sampler that has resumed, or takes its short `len`."""
    loop = _loop(sampler)
    if loop and (sampler.num_samples or not loop["self"].args.ignore_data_skip):
        warn(
            "Trainer resumes by its own count of steps, so with a checkpoint loaded into the "
            "sampler it misses rows: leave out load_state_dict"
        )


def _loop(sampler: Any) -> dict[str, Any]:
    """The variables of the `Trainer` loop that trains on this sampler. Empty if none does."""
    for frame in frames("transformers.trainer"):
        if wrappers(frame.f_locals.get("train_dataloader"), sampler):
            return dict(frame.f_locals)
    return {}
