"""Which option of each config group a Hydra job had. Its config does not say."""

from pathlib import Path

from ..._store.config_history import ARROW
from ..._store.format import RunDescription
from .hparams import HYDRA_LEVELS, read_hparams_file

_HYDRAS_OWN = ".hydra/hydra.yaml"


def hydra_choices(folder: Path, run: RunDescription) -> dict[str, str]:
    """From run.json, or else from the files of the job whose output folder holds the run.

    A group whose option changed with a resume has both, as a changed hparam does: `ppo→sac`.
    """
    jobs = (attempt.launch.hydra for attempt in run.attempts)
    options: dict[str, list[str]] = {}
    for group, option in (pair for job in jobs if job for pair in job.choices.items()):
        if options.setdefault(group, [])[-1:] != [option]:
            options[group].append(option)
    if options:
        return {group: ARROW.join(had) for group, had in options.items()}
    paths = (place / _HYDRAS_OWN for place in (folder, *folder.parents[:HYDRA_LEVELS]))
    for path in filter(Path.is_file, paths):
        match read_hparams_file(path):
            case {"hydra": {"runtime": {"choices": dict(choices)}}}:
                return {
                    group: option
                    for group, option in choices.items()
                    if isinstance(option, str) and not group.startswith("hydra/")
                }
    return {}
