"""transformers' `Trainer`, which resumes by its own count of steps."""

from typing import Any

from daskdedup.errors import warn
from daskdedup.training.callers.stack import frames, wrappers


def training(sampler: Any) -> dict[str, Any]:
    """The variables of the `Trainer` loop that trains on this sampler. Empty if none does."""
    for frame in frames("transformers.trainer"):
        if wrappers(frame.f_locals.get("train_dataloader"), sampler):
            return dict(frame.f_locals)
    return {}


def epoch(sampler: Any) -> int | None:
    """The epoch that `Trainer` is beginning. Its `set_epoch` is lost when it skips batches."""
    found: int | None = training(sampler).get("epoch")
    return found


def check_resume(sampler: Any) -> None:
    """Warn if `Trainer` resumes with steps of another size, and so at another row."""
    loop = training(sampler)
    if not loop.get("resume_from_checkpoint") or loop.get("epoch", -1) != loop["epochs_trained"]:
        return
    trainer, batches = loop["self"], loop["steps_in_epoch"]
    if trainer.args.ignore_data_skip or sampler.num_samples is None:
        return
    done = loop["steps_trained_in_current_epoch"] / batches
    saved, now = trainer.state.epoch, loop["epoch"] + done
    # An epoch's last step may be short, by an amount that depends on the number of ranks.
    if abs(now - saved) > done * trainer.args.gradient_accumulation_steps / batches + 1e-9:
        warn(
            f"the checkpoint was saved after {saved:.4g} epochs, but Trainer resumes after "
            f"{now:.4g}, so rows are repeated or missed: keep the product of ranks, "
            "per_device_train_batch_size and gradient_accumulation_steps as it was"
        )
