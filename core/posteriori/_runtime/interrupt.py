"""What Ctrl-C leaves in the user's hands."""

import os
from typing import Any, Protocol

from posteriori._results.posterior import Posterior


class Resumable(Protocol):
    """The run that was stopped."""

    def resume(self) -> Any: ...

    def save(self, path: str | os.PathLike[str]) -> None: ...


class Interrupted(KeyboardInterrupt):
    """A run was stopped by Ctrl-C. It carries the work done so far.

    If it was not caught, it is `sys.last_value` in a notebook or at the prompt.

    Attributes
    ----------
    posterior
        The integrator's latest result, marked as not converged; None if it had none yet.
    evaluations
        How many evaluations were finished.
    """

    def __init__(
        self, message: str, run: Resumable, posterior: Posterior | None, evaluations: int
    ) -> None:
        super().__init__(message)
        self.posterior, self.evaluations, self._run = posterior, evaluations, run

    def __reduce__(self) -> tuple[Any, ...]:
        # The run holds files and workers, which cannot follow it to another process.
        return KeyboardInterrupt, self.args

    def resume(self) -> Any:
        """Carry on, and return what the call would have returned, to the same bits."""
        return self._run.resume()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the finished evaluations to a checkpoint, which `checkpoint=path` resumes."""
        self._run.save(path)
