"""The experiments' command line, stored results and report."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from helpers import FIXTURES, ROOT
from scipy import stats

from experiments.__main__ import main
from experiments.reports import figures, intervals, measures, report
from experiments.sweeps import jobs, store, suites, sweep

CURVES = {"control": 52, "bounds": 8, "continuous": 10, "taxi": 2, "maze": 18}
CURVES |= {"maze-terminal": 2, "drift": 15, "forgetting": 12, "oml": 4}
SMALL = "run control --budget smoke --env CartPole-v1"


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Run a command line here, with results under ``out``, and return its output."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        line += " --out out --jobs 1" if line.startswith("run") else ""
        monkeypatch.setattr(sys, "argv", ["experiments", *line.split()])
        main()
        return "".join(capsys.readouterr())

    return run


def numbers(folder):
    return {key: result["runs"] for key, result in store.load(folder / "control").items()}


def files(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*.json")}


@pytest.mark.slow
def test_every_smoke_suite_and_its_report(script, command, tmp_path):
    run_all = "run all --budget smoke --jobs 1 --out out"
    script("from experiments.__main__ import main; main()", *run_all.split())
    command("report out")
    text = (tmp_path / "out/report.md").read_text("utf-8")
    for suite, curves in CURVES.items():
        section = text.split(f"## {suite}\n")[1].split("\n## ")[0]
        rows = [line.split(" | ") for line in section.splitlines() if line.startswith("| `")]
        assert len(rows) == curves and all(row[2] == "2" for row in rows)
        assert "] |" not in section and "**" not in section and "no intervals" in section
        assert (tmp_path / f"out/{suite}.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_a_killed_sweep_resumes_to_the_same_numbers(command, tmp_path):
    line = f"{SMALL} --steps 200 --agent DQN DQN-Large DQN-FTA LN-ReLU LN-FTA-3"
    process = subprocess.Popen(
        [sys.executable, "-m", "experiments", *line.split(), "--out", "out", "--jobs", "2"],
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        start_new_session=True,
    )
    while not files(tmp_path) and process.poll() is None:
        time.sleep(0.01)
    os.killpg(process.pid, 9)
    process.wait()
    kept = files(tmp_path)
    assert 0 < len(kept) < 5

    printed = command(line)
    assert f"{5 - len(kept)} jobs to run" in printed and "100%" in printed and "left" in printed
    assert kept.items() < files(tmp_path).items()
    (tmp_path / "out").rename("resumed")
    command(line)
    assert numbers(tmp_path / "resumed") == numbers(tmp_path / "out")


@pytest.mark.slow
def test_a_dask_cluster_gives_the_same_numbers(python, command, tmp_path):
    line = f"{SMALL} --agent DQN DQN-FTA"
    (tmp_path / "cluster.py").write_text(f"""
import sys, distributed
if __name__ == "__main__":
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, dashboard_address=None) as c:
        from experiments.__main__ import main
        sys.argv[1:] = [*{line.split()}, "--out", "remote", "--dask", c.scheduler_address]
        sys.stderr = sys.stdout
        main()
        print(c.get_client().run(lambda: "experiments.agents.dqn" in sys.modules))
""")
    printed = python(["cluster.py"], PYTHONPATH=ROOT)
    assert "True}" in printed and "100%" in printed
    command(line)
    assert numbers(tmp_path / "remote") == numbers(tmp_path / "out") != {}


def test_with_no_agent_named_a_bound_leaves_the_controls_out(command, tmp_path):
    assert "Left out: layer.bound would give LN-ReLU FTA" in command(f"{SMALL} --set layer.bound=2")
    assert all("FTA" in agent for _, agent in store.load(tmp_path / "out/control"))


def test_fta_has_one_colour_in_every_suite_and_no_other_agent_has_it():
    x = np.arange(3.0)
    for view in report.VIEWS.values():
        for agents in map(str.split, view.groups):
            rows = [measures.Row("task", agent, x, x[None], {}) for agent in agents]
            colours = [
                line.get_color() for line in figures.draw(rows, agents, "x", "y").axes[0].lines
            ]
            assert [x in figures.WARM for x in colours] == ["FTA" in agent for agent in agents]
            assert next(x for x in colours if x in figures.WARM) == figures.WARM[0]


def test_more_seeds_add_to_a_folder_and_another_configuration_does_not(command, tmp_path):
    command(f"{SMALL} --agent DQN --seeds 1 --first-seed 1")
    command("report out")  # one seed has no interval
    assert "1 jobs to run" in command(f"{SMALL} --agent DQN --seeds 3")
    assert "0 jobs to run" in command(f"{SMALL} --agent DQN --seeds 2")
    (result,) = store.load(tmp_path / "out/control").values()
    assert store.seeds_of(result) == [0, 1, 2]
    assert result["config"]["steps"] == 40 and ("numpy", np.__version__) in result["versions"]

    before = files(tmp_path)
    for agent in "DQN", "DQN-FTA":  # the second would share a panel with the first
        with pytest.raises(SystemExit, match=r"DQN on CartPole-v1 .*steps is 40, not 44"):
            command(f"{SMALL} --agent {agent} --steps 44")
    assert files(tmp_path) == before

    command("run maze --budget smoke --auxiliary none --agent ReLU --seeds 1")
    with pytest.raises(SystemExit, match="batch is 4, not 128"):  # the report subtracts these tasks
        command("run maze --steps 5 --auxiliary reward")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("run control --env Nowhere-v0", "Nowhere"),
        ("run control --env nothing:Here-v0", "No module named 'nothing'"),
        ("run control --env CartPole-v1 Pendulum-v1", "Discrete actions, but Pendulum-v1"),
        ("run taxi --agent DQN", "unknown agent DQN; choose from FTA, ReLU"),
        ("run taxi --env CartPole-v1", "--env is for"),
        ("run taxi --auxiliary reward", "--auxiliary is for"),
        (f"{SMALL} --set rate=1", "choose from env, encoder"),
        (f"{SMALL} --set learning_rate", "takes FIELD=VALUE"),
        (f"{SMALL} --set learning_rate=-1", "greater than 0"),
        (f"{SMALL} --set learning_rate=inf", "finite"),
        (f"{SMALL} --set layer.tiles=2.5", "valid integer"),
        (f"{SMALL} --set layer.ramp=soft", "'paper' or 'continuous'"),
        (f"{SMALL} --set layer.tiles=99999", "from 1 to 65,536"),
        (f"{SMALL} --set encoder=convolution", "cannot run on CartPole-v1"),
        ("run continuous --env CartPole-v1", "bounded Box of actions, but CartPole-v1"),
        (f"{SMALL} --agent LN-ReLU --set layer.bound=2", "give LN-ReLU FTA in place of ReLU"),
        (f"{SMALL} --agent DQN-FTA --set layer.bound=none", "give DQN-FTA ReLU in place of FTA"),
        (f"{SMALL} --agent DQN-RBF --set layer.activation=torch.nn:GELU", "would give DQN-RBF"),
        ("run forgetting --agent ReLU --set elephant=0.2", "the elephant in place of ReLU"),
        ("run forgetting --agent ReLU --set tuned=layer.bound", "as it has no FTA"),
        (f"{SMALL} --set gamma=0.9 gamma=0.5", "has gamma twice"),
        (f"{SMALL} --set gamma=0.9 --set batch=4 gamma=0.9", "has gamma twice"),
        ("run oml --agent FTA --set steps=5", "as it is not meta-learned"),
        ("run forgetting --agent FTA --set elephant=0.2", "elephant cannot affect FTA, as it has"),
        ("run forgetting --agent FTA --set layer.bound=2", "unless you add tuned=none"),
        ("run forgetting --agent Elephant --set layer.activation=torch.nn:GELU", "It suits ReLU."),
        (f"{SMALL} --agent DQN --set layer.tiles=5", "as it has no FTA. It suits DQN-FTA"),
        (f"{SMALL} --agent DQN --set target_rate=0.5", "as it has no target network"),
        (f"{SMALL} --set auxiliary_weight=2", "as it has no auxiliary task"),
        (f"{SMALL} --set layer.activation=nothing:Here", "No module named 'nothing'"),
        (f"{SMALL} --set layer.activation=builtins:list", "must make a torch module"),
        (f"{SMALL} --set layer.activation=torch.nn:Linear", "in_features"),
        ("run continuous --agent DDPG --set layer.eta=1", "as it has no FTA"),
        ("run drift --agent ReLU-50 --set layer.ramp=continuous", "It suits FTA."),
        ("run taxi --set evaluation_epsilon=0", "as it is never evaluated"),
        ("run forgetting --set tuned=none values=1", "as it tunes only its rate"),
        ("run forgetting --set values=", "no values to choose"),
        ("run all --set steps=1", "one suite at a time"),
        ("run chess", "invalid choice: 'chess'"),
        ("run taxi --seeds 0", "at least 1"),
        ("run bounds", "Box2D is not installed"),
        ("report nowhere", "no results in nowhere"),
    ],
)
def test_bad_input_fails_before_any_job(command, tmp_path, monkeypatch, capsys, line, cause):
    monkeypatch.setitem(sys.modules, "Box2D", None)
    with pytest.raises(SystemExit) as stop:
        command(line)
    assert cause in f"{stop.value} {capsys.readouterr().err}"
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda result: json.dumps(result), "repeats seed 0"),
        (lambda result: json.dumps(result)[:50], "damaged"),
        (lambda result: "[]", "not a result"),
        (lambda result: json.dumps(result | {"runs": None}), "not a result.*runs"),
        (lambda result: json.dumps(result | {"runs": [{"seed": 9, "step": 1}]}), "not a result"),
        (lambda result: json.dumps(result | {"format": 3}), "has format 3"),
        (lambda r: json.dumps(r | {"config": r["config"] | {"gamma": 0.5}}), "gamma is 0.5"),
    ],
)
def test_a_stray_file_is_named(command, tmp_path, change, cause):
    folder = shutil.copytree(FIXTURES / "results-1/taxi", tmp_path / "out/taxi")
    (folder / "z.json").write_text(change(json.loads(min(folder.iterdir()).read_bytes())))
    with pytest.raises(SystemExit, match=f"z.json.*{cause}"):
        command("report out")


def test_settings_of_ones_own(command, tmp_path):
    command(f"{SMALL} --agent DQN-FTA")
    command(f"{SMALL} --agent DQN-FTA --set learning_rate=3e-4 layer.tiles=40 before=8,8")
    changed = "DQN-FTA before=8,8 layer.tiles=40 learning_rate=0.0003"
    config = store.load(tmp_path / "out/control")["CartPole-v1", changed]["config"]
    assert (config["learning_rate"], config["layer"]["tiles"], config["before"]) == (
        3e-4,
        40,
        [8, 8],
    )
    command("report out")
    assert f"| {changed} − DQN-FTA |" in (tmp_path / "out/report.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("line", "agents"),
    [
        (
            f"{SMALL} --seeds 1",
            {"DQN", "DQN+target", "DQN-Large", "DQN-Large+target", "LN-ReLU", "DQN-L1", "DQN-L2"},
        ),
        ("run forgetting --budget smoke --seeds 1", {"ReLU"}),
    ],
)
def test_an_activation_of_ones_own_runs_where_it_has_a_place(
    command, tmp_path, monkeypatch, line, agents
):
    (tmp_path / "mine.py").write_text("from torch.nn import SiLU as Swish")
    monkeypatch.syspath_prepend(tmp_path)
    assert "Left out: layer.activation cannot" in command(
        f"{line} --set layer.activation=mine:Swish"
    )
    stored = {agent for _, agent in store.load(tmp_path / "out" / line.split()[1])}
    assert stored == {f"{agent} layer.activation=mine:Swish" for agent in agents}
    command("report out")


def test_long_names_leave_the_panels_their_room():
    names = [f"DQN layer.activation=my_package.${'long_' * 20}$:Activation{n}" for n in range(6)]
    curve = np.random.default_rng(0).normal(size=(3, 5))
    rows = [measures.Row("task " * 30, name, np.arange(5), curve, {}) for name in names]
    figure = figures.draw(rows, names, "x", "y")
    figure.draw_without_rendering()
    (panel,) = figure.axes
    assert min(panel.get_window_extent().size) > 2 * figure.dpi
    for part in *figure.legends, panel.title:
        assert all(figure.bbox.contains(*corner) for corner in part.get_window_extent().corners())


@pytest.mark.skipif(not os.path.isdir("/proc"), reason="needs a folder that root cannot write")
def test_a_folder_that_cannot_be_written_is_refused_before_training(command, tmp_path, monkeypatch):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/control").symlink_to("/proc")
    monkeypatch.setattr(jobs, "run", None)
    with pytest.raises(SystemExit, match="cannot write results"):
        command(SMALL)


def test_two_sweeps_at_once_leave_a_readable_folder(tmp_path):
    setup = next(suites.drift(suites.Choices("smoke", 2)))
    (two,), (three,) = (sweep.plan(tmp_path, [setup], seed_count=n) for n in (2, 3))
    (other,) = sweep.plan(tmp_path, [setup._replace(config=replace(setup.config, hold=7))])
    for job in two, three, two:
        sweep.run(tmp_path, [job], 1)
    with pytest.raises(ValueError, match=r"hold is 50, not 7.*kept as"):
        sweep.run(tmp_path, [other], 1)
    (result,) = store.load(tmp_path).values()
    assert store.seeds_of(result) == [0, 1, 2] and len(list(tmp_path.glob("*.aside"))) == 1


def test_a_long_name_in_any_script(command, tmp_path):
    gym.register(name := "迷" * 88 + "-v0", "gymnasium.envs.classic_control:CartPoleEnv")
    command(f"run control --budget smoke --env {name} --agent DQN")
    assert list(store.load(tmp_path / "out/control")) == [(name, "DQN")]


@pytest.mark.parametrize(("source", "suite"), [("control", "bounds"), ("taxi", "forgetting")])
def test_results_under_another_suite(command, tmp_path, source, suite):
    shutil.copytree(FIXTURES / "results-1" / source, tmp_path / "out" / suite)
    with pytest.raises(SystemExit, match=f"out.{suite} has results"):
        command("report out")


def test_a_failed_write_leaves_no_result(tmp_path):
    result = jobs.run(jobs.Job(next(suites.drift(suites.Choices("smoke", 2))), [0]))
    with pytest.raises(TypeError):
        store.save(tmp_path, result | {"seconds": object()})
    assert store.load(tmp_path) == {}


def test_format_1_opens_whole(tmp_path):
    assert gym.make("experiments:FTAMaze-v0")
    for name in "results-1", "results-1-forgetting":
        shutil.copytree(FIXTURES / name, tmp_path, dirs_exist_ok=True)
    for folder in tmp_path.iterdir():
        rows = list(report.VIEWS[folder.name].measure(list(store.load(folder).values())))
        assert rows and all(np.isfinite(row.curve).all() and len(row.curve) == 2 for row in rows)
    assert "| Elephant-1280 | 2 |" in report.write(tmp_path).read_text("utf-8")


def test_format_1_takes_more_seeds_unless_its_auxiliary_task_has_changed(command, tmp_path):
    shutil.copytree(FIXTURES / "results-1", tmp_path / "out")
    assert "1 jobs to run" in command(f"{SMALL} --agent DQN-FTA+target --seeds 3")
    with pytest.raises(SystemExit, match="auxiliary_weight is None, not 1"):
        command("run maze --budget smoke --auxiliary reward")


@pytest.mark.parametrize("suite", ["taxi", "maze"])
def test_format_2_opens_whole_though_its_suite_has_other_settings_now(tmp_path, suite):
    """The release 0.3 wrote these files. Never write them again."""
    folder = shutil.copytree(FIXTURES / "results-2" / suite, tmp_path / suite)
    files = [json.loads(path.read_bytes()) for path in sorted(folder.glob("*.json"))]
    (opened,) = store.load(folder).values()
    assert opened["runs"] == [run for file in files for run in file["runs"]]
    assert "| FTA | 2 |" in report.write(tmp_path).read_text("utf-8")


def test_the_committed_results_are_the_standard_budget_and_the_docs_quote_them():
    choices = suites.Choices("standard")
    for suite, setups in suites.SUITES.items():
        stored = store.load(ROOT / "experiments/results" / suite)
        wanted = {(s.task, s.agent): s for s in setups(choices) if s.chosen}
        assert stored.keys() == wanted.keys()
        for key in stored:
            setup = wanted[key]
            store.refuse_mixing(suite, stored[key]["config"], store.describe(setup.config))
            assert store.seeds_of(stored[key]) == list(range(setup.seeds))
    quoted, reported = (
        set(re.findall(r"[−\d.,]+ \[[−\d.,]+, [−\d.,]+\]", (ROOT / path).read_text("utf-8")))
        for path in ("docs/experiments.md", "experiments/results/report.md")
    )
    assert quoted and not quoted - reported


def test_scores():
    def result(config, *runs):
        return [{"task": "t", "agent": "a", "config": config, "runs": runs}]

    config = {"steps": 80, "evaluate_every": 10, "target_every": 5, "streak": 2}
    (row,) = measures.evaluations(result(config, {"evaluation_return": [0, 0, 0, 0, 2, 2, 4, 8]}))
    assert (row.scores, row.x[-1], row.target) == ({"final return": 6, "area": 2}, 80, True)

    solved, late, never = (
        {"episode_return": wins} for wins in ([0, 1, 1], [0] * 5 + [1, 1], [1, 0] * 2)
    )
    good, poor = measures.streaks(result(config, solved, late) + result(config, never))
    assert good.scores["area"].tolist() == [3 / 4, 0] and good.notes["each run"] == "3; over 4"
    assert [*good.scores["episodes, capped"], *poor.scores["episodes, capped"]] == [3, 4, 4]
    rows = measures.episodes(result(config, solved) + result(config, late))
    assert [row.curve.tolist() for row in rows] == [[[0, 1, 1]], [[0, 0, 0]]]

    found = []
    for rate, errors in {1: [[1], [None]], 2: [[2], [4]], 3: [[3], [3]]}.items():
        config = {"steps": 1, "learning_rate": rate, "difficulties": [0, 0.5]}
        found += result(config, {"step": [1], "error": errors})
    assert [row.notes["best rate"] for row in measures.best_rates(found)] == ["1", "3"]


def test_forgetting_scores():
    run = {"accuracy": [[0.9, 0.7], [0.8, 0.1], [0.7, 0.6], [0.5, 0.4]], "learning_rate": [2]}
    config = {"rates": [2], "tuned": None}
    (row,) = measures.forgetting([{"task": "t", "agent": "a", "config": config, "runs": [run]}])
    assert row.scores == {"final accuracy": pytest.approx([0.45]), "drop": pytest.approx([0.4])}


def test_intervals():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=200), rng.normal(1, 3, size=4)
    welch = stats.ttest_ind(a[:5], b, equal_var=False).confidence_interval()
    assert intervals.difference(a[:5], b)[1:] == pytest.approx(welch)
    assert intervals.difference(np.ones(3), np.zeros(3)) == (1, 1, 1)
    assert intervals.mean(b)[1:] == pytest.approx(stats.ttest_1samp(b, 0).confidence_interval())
    three = intervals.mean(rng.normal(size=(3, 20_000)))
    assert np.mean((three.low < 0) & (three.high > 0)) == pytest.approx(0.95, abs=0.005)


def test_no_committed_choice_lies_at_an_end_of_its_grid():
    for result in store.load(ROOT / "experiments/results/forgetting").values():
        run, config = result["runs"][0], result["config"]
        assert run["learning_rate"][0] in config["rates"][1:-1]
        assert run["tuned_value"][0] in config["values"][1:-1]
