"""For each suite: its measure, its panels and the differences to report."""

from collections.abc import Sequence
from typing import NamedTuple

from ..agents.auxiliary import TASKS
from . import measures


class View(NamedTuple):
    measure: measures.Measure
    x: str
    y: str
    groups: Sequence[str]  # the agents of each figure
    pairs: Sequence[str]  # agents, or tasks, to subtract
    remark: str = ""


_MAZE = View(
    measures.streaks,
    "episodes",
    "training return",
    ["ReLU ReLU-640 FTA"],
    ["FTA − ReLU", "FTA − ReLU-640", *(f"{task} − none" for task in TASKS)],
    "A run is solved at 100 successes in a row, and counts as succeeding from then on. A "
    "run that reached the cap counts as the cap, so a mean that has one is too low.",
)
_FORMAT_1_AGENTS = "ReLU-1280", "LN-ReLU", "Elephant-1280", "FTA-SparseAdam"  # of forgetting

VIEWS = {
    "control": View(
        measures.evaluations,
        "steps",
        "evaluation return",
        [
            "DQN DQN+target DQN-Large DQN-Large+target DQN-FTA DQN-FTA+target",
            "DQN-FTA DQN-FTA-1 LN-ReLU LN-FTA-3 LN-FTA-3-continuous",
            "DQN-FTA DQN-Large DQN-L1 DQN-L2 DQN-RBF",
        ],
        [
            "DQN-FTA − DQN",
            "DQN-FTA − DQN-Large",
            "DQN-FTA+target − DQN+target",
            "DQN-FTA+target − DQN-Large+target",
            "DQN-FTA − DQN-FTA+target",
            "DQN − DQN+target",
            "DQN-FTA-1 − DQN-FTA",
            "DQN-FTA-1 − DQN-Large",
            "DQN-FTA − LN-ReLU",
            "LN-FTA-3 − LN-ReLU",
            "LN-FTA-3 − DQN-FTA-1",
            "LN-FTA-3-continuous − LN-FTA-3",
            *(f"DQN-FTA − DQN-{rival}" for rival in ("L1", "L2", "RBF")),
            *(f"DQN-{rival} − DQN-Large" for rival in ("L1", "L2")),
        ],
        "Sparsities count outputs, and out of range is a share; all are final.",
    ),
    "bounds": View(
        measures.evaluations,
        "steps",
        "evaluation return",
        ["FTA-0.1 FTA-1 FTA-10 FTA-100"],
        ["FTA-1 − FTA-0.1", "FTA-1 − FTA-10", "FTA-1 − FTA-100", "continuous ramp − paper ramp"],
    ),
    "continuous": View(
        measures.evaluations,
        "steps",
        "evaluation return",
        ["DDPG DDPG+target DDPG-FTA DDPG-FTA+target DDPG-LN"],
        [
            "DDPG-FTA − DDPG-FTA+target",
            "DDPG − DDPG+target",
            "DDPG-FTA − DDPG",
            "DDPG-FTA − DDPG+target",
            "DDPG-FTA+target − DDPG+target",
            "DDPG-FTA − DDPG-LN",
        ],
    ),
    "taxi": View(measures.episodes, "episodes", "training return", ["ReLU FTA"], ["FTA − ReLU"]),
    "maze": _MAZE,
    "maze-terminal": _MAZE._replace(
        remark="The maze with no value at the goal, which is otherwise measured in the same way."
    ),
    "drift": View(
        measures.best_rates,
        "updates",
        "squared error",
        ["ReLU-50 ReLU-200 FTA"],
        ["FTA − ReLU-50", "FTA − ReLU-200", "difficulty 0.98 − difficulty 0"],
        "Each row has the learning rate with the least final error on these same seeds.",
    ),
    "forgetting": View(
        measures.forgetting,
        "tasks seen",
        "accuracy over all tasks",
        [" ".join(["ReLU Elephant FTA", *_FORMAT_1_AGENTS])],
        [*(f"FTA − {other}" for other in ("ReLU", "Elephant", *_FORMAT_1_AGENTS)), "large − small"],
        "Each agent's settings were chosen on other seeds. Times come from the runs themselves, so "
        "they vary with the machine's load. "
        "The drop is from a task's best accuracy to "
        "its last, averaged over all tasks but the last.",
    ),
    "oml": View(
        measures.waves,
        "waves seen",
        "squared error on all waves",
        ["ReLU OML-ReLU FTA OML-FTA"],
        ["FTA − ReLU", "OML-FTA − OML-ReLU", "OML-FTA − FTA", "OML-ReLU − ReLU"],
        "Each agent's two rates were chosen on other seeds. Seconds are of one core, for one seed.",
    ),
}
