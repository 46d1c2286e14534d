"""`asr-atlas` in other processes, forked from one that has imported torch, which takes seconds each time."""

import multiprocessing
import os
import signal
import sys

from asr_atlas.cli.main import main


def start_command(arguments, *, environment=None, stdout_path=None, kill_at_step=None):
    """Start `asr-atlas` with `arguments`. With `kill_at_step`, it is killed while saving that checkpoint."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["asr_atlas.api.finetuning", "asr_atlas.training.trainer"])
    process = context.Process(
        target=_run_command, args=(arguments, environment or {}, stdout_path, kill_at_step)
    )
    process.start()
    return process


def wait_for_exit(process):
    """Return the exit status of `process`, which is killed after a timeout."""
    process.join(600)
    process.kill()
    return process.exitcode


def _run_command(arguments, environment, stdout_path, kill_at_step):
    import torch
    from transformers import Trainer

    os.environ.update(environment)
    torch.set_num_threads(1)
    if stdout_path:
        sys.stdout = stdout_path.open("w")
    save = Trainer._save_rng_state

    def save_or_kill(trainer, directory):
        """Runs after the weights are written and before the random state is."""
        if trainer.state.global_step == kill_at_step:
            os.kill(os.getpid(), signal.SIGKILL)
        save(trainer, directory)

    Trainer._save_rng_state = save_or_kill
    sys.exit(main(arguments))
