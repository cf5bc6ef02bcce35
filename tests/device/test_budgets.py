"""Budgets in milliseconds and bytes. A made-up device gives the latencies, so that no test depends on a clock."""

import json
import logging
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
import samples
import torch
from samples import QUICK, QUIET, SEARCH

import lnas
from lnas.core.task import Task
from lnas.methods import measuring
from lnas.methods.settings import Settings
from lnas.nn.cost import Work
from lnas.serving import onnx_file, quantising, timing
from lnas.spaces.budget import Budget
from lnas.spaces.tariff import Tariff


def slow_with_pools(path):
    """The probes have no pools, so the tariff starts wrong, as it would for a real device."""
    graph = onnx.shape_inference.infer_shapes(onnx.load(path)).graph
    sizes = (np.prod([side.dim_value or 1 for side in value.type.tensor_type.shape.dim]) for value in graph.value_info)
    return 1e-5 * sum(sizes) + sum(0.3 if "Pool" in node.op_type else 0.01 for node in graph.node)


@pytest.mark.parametrize(
    ("name", "text", "amount"),
    [
        *(("latency", text, 0.5) for text in ("0.5ms", "500us", "500 µs", ".5 MS", "0.0005s", 0.5)),
        *(("bytes", text, 200_000) for text in ("200kB", "200 KB", "0.2MB", "200k", "200000B", 2e5)),
        ("bytes", "2KiB", 2048),
        *(("time", text, 5400) for text in ("90m", "1h30m", "1.5h", "90 minutes", "1h 30min", 5400)),
    ],
)
def test_amounts_as_people_type_them(name, text, amount):
    assert getattr(Budget(**{name: text}), name) == amount


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("budget.latency=2m", ["budget.latency", "2ms"]),
        ("budget.latency=0", ["above 0"]),
        ("budget.bytes=1kB2kB", ["200kB"]),
        ("budget.time=1h30", ["1h30m"]),
        ("budget.latency=[1ms,2ms] budget.bytes=[1kB,2kB,3kB]", ["equal lengths"]),
        ("budget.device=pixel.csv", ["needs one"]),
        ("budget.latency=1ms budget.device=no.such_function", ["budget.device", "function"]),
        ("budget.latency=1ms budget.device=pixel.csv", ["space=device", "function"]),
        ("export.int8=true export.onnx=false", ["export.int8"]),
        ("budget.time=1m experiment=compare", ["study"]),
    ],
)
def test_refusals(cli, settings, words):
    assert cli(QUIET, settings).refused(*words)


def test_the_defaults_follow_the_budget_in_both_interfaces():
    from lnas.runs import keywords

    for budget, space in (({"latency": "1ms"}, "device"), ({"time": "5m"}, "device"), ({"params": 9999}, "darts")):
        typed = lnas.compose(*(f"budget.{name}={limit}" for name, limit in budget.items()))
        called = keywords.objects_of(typed["data"], None, None, None, (), None, {"budget": budget})
        assert (typed["space"], typed["method"]) == (called["space"], called["method"])
        assert all(typed[name] == own for name, own in vars(called["settings"]).items() if name != "evaluator")
        assert typed["space"].name == space
    assert lnas.compose("budget.latency=1ms", "space=nb201")["space"].name == "nb201"


def test_a_tariff_recovers_the_rates_behind_its_probes():
    works = np.array([work for work, _, _ in timing.probes()])
    rates = np.array([Work(0, 0, 2e-8, 1e-7, 3e-7, 2e-3, 1e-2), Work(params=4, operators=90, calls=200)])
    assert np.allclose(Tariff.fitted(works, works @ rates.T, (1, 1)).rates, rates, atol=1e-12)


def test_a_latency_is_that_of_the_undisturbed_calls(monkeypatch):
    """Calls take 1 ms. Most are pre-empted, two sessions of five are slow, and so is all else for a while."""
    now, rng, speeds = {"wall": 0.0, "own": 0.0}, np.random.default_rng(0), iter([0.1, 4, 1, 1, 3, 1])

    class Session:
        shape = ("batch", 1)

        def __init__(self, *_, **__):
            self.seconds = 1e-3 * next(speeds)

        def get_inputs(self):
            return [self]

        def run(self, *_):
            seconds = self.seconds * (2 if 0.02 < now["wall"] < 2 else 1)
            now["own"] += seconds
            now["wall"] += seconds + 3e-3 * (rng.random() < 0.7)

    clock = type("Clock", (), {"perf_counter": lambda: now["wall"], "thread_time": lambda: now["own"]})
    monkeypatch.setattr(timing, "session", Session)
    monkeypatch.setattr(timing, "time", clock)
    monkeypatch.setattr(timing, "_yardstick", timing._Yardstick)
    assert timing.latency_ms(b"") == pytest.approx(1)


@pytest.fixture(scope="module")
def shipped(tmp_path_factory):
    rng, labels = np.random.default_rng(0), np.arange(240) % 3
    images = np.stack([samples.picture(label, rng, 16, 16) for label in labels])
    labels[::22] = 0  # Some are wrong, so that the model makes mistakes.
    settings = QUICK | {
        "budget": {"latency": "1.6ms", "bytes": "40kB", "device": slow_with_pools},
        "method": lnas.DivsEvolution(queries=2, proxy_epochs=1),
        "retrain": {"epochs": 8, "batch_size": 32},
        "export": {"pt2": False, "int8": True},
        "folder": tmp_path_factory.mktemp("shipped") / "run",
    }
    data = lnas.Arrays(images[60:], labels[60:], test=(images[:60], labels[:60]))
    return lnas.search(data, **settings), data, settings, (images[:60], labels[:60])


def test_from_a_budget_to_a_quantised_file_and_a_decision(shipped):
    result, data, settings, (images, labels) = shipped
    path = result.folder / "model.onnx"
    assert 0.3 * 40_000 < path.stat().st_size == result.bytes <= 40_000
    assert result.latency_ms == pytest.approx(slow_with_pools(path), rel=0.01)
    assert result.latency_ms <= 1.6

    model = onnx.load(path)
    weights = [tensor for tensor in model.graph.initializer if len(tensor.dims) > 1 and np.prod(tensor.dims) > 500]
    assert [tensor.data_type for tensor in weights].count(onnx.TensorProto.INT8) >= len(weights) - 1
    assert {node.domain for node in model.graph.node} == {""}
    logits = onnxruntime.InferenceSession(path).run(None, {"images": images.transpose(0, 3, 1, 2) / np.float32(255)})[0]
    assert result.deployed("test")["value"] == pytest.approx((logits.argmax(1) == labels).mean())
    assert result.deployed("test")["value"] > 0.8
    assert result.int8.float_bytes == (result.folder / "model.float.onnx").stat().st_size > 2 * result.bytes

    assert result.stock.kept == (result.stock.valid > result.searched.valid) != result.searched.kept
    assert result.architecture == (result.stock if result.stock.kept else result.searched).architecture

    page = (result.folder / "report.html").read_text("utf-8")
    order = ["training images", "Test accuracy in 8 bits", "95 % interval", "most common class", "within 1.6 ms"]
    order += [
        "within 40.0 kB",
        "Recall by class",
        "worst mistakes",
        "image/png",
        "InferenceSession",
        "How it was found",
    ]
    assert [page.index(words) for words in order] == sorted(page.index(words) for words in order)
    assert str(result.folder) not in page
    mistakes = json.loads((result.folder / "mistakes.json").read_text())["worst"]
    assert len(mistakes) == (result.predict(images) != labels).sum()

    # A resumed run goes by the stored timings, although the device has since become far slower.
    (result.folder / "result.json").unlink()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(onnx, "load", None)
        assert lnas.search(data, **settings).dump() == result.dump()
    with pytest.raises(lnas.InputError, match="reuse="):
        lnas.resume(result.folder, data, export={"int8": False})


def test_both_forms_of_8_bits_compute_nearly_what_the_floats_do():
    _, content, example = list(timing.probes())[4]
    expected = onnx_file.runner(content)(torch.from_numpy(example))
    for own, in_integers in ((quantising.quantised(content, [example]), True), (quantising.compressed(content), False)):
        onnx.checker.check_model(own)
        assert quantising.computes_in_integers(own) == in_integers
        assert len(own) < len(content) / 3
        assert (onnx_file.runner(own)(torch.from_numpy(example)) - expected).norm() < 0.03 * expected.norm()


@pytest.mark.parametrize(
    ("milliseconds", "budget", "int8", "is_accurate", "in_integers"),
    [
        ((1, 2), {}, True, True, True),
        ((2, 1), {}, True, True, False),
        ((2, 1), {}, "full", False, True),
        ((1, 2), {}, True, False, False),
        ((1, 2), {"latency": 1.5}, True, False, True),
    ],
)
def test_which_form_is_kept(monkeypatch, milliseconds, budget, int8, is_accurate, in_integers):
    monkeypatch.setattr(
        measuring, "latency_of", lambda _, own, n: milliseconds[not quantising.computes_in_integers(own)]
    )
    _, content, example = list(timing.probes())[2]
    problem = SimpleNamespace(settings=Settings(budget=budget, export={"int8": int8}))
    kept = measuring.in_8_bits(problem, content, [example], lambda _: is_accurate)
    assert quantising.computes_in_integers(kept) == in_integers


def test_a_supernet_s_cell_is_sized_by_measurement_and_an_impossible_budget_is_refused(cli, monkeypatch):
    monkeypatch.setattr(samples, "device", slow_with_pools, raising=False)
    settings = f"{SEARCH} space=nb201 budget.device=samples.device retrain.epochs=1 retrain.subsample=0.2"
    run = cli(settings, "budget.latency=2ms budget.bytes=60kB retrain.cells=3")
    assert run.result["bytes"] == (run.folder / "model.onnx").stat().st_size <= 60_000
    assert slow_with_pools(run.folder / "model.onnx") <= 2
    assert 4 < run.result["channels"] < 16
    assert cli(settings, "budget.bytes=300 budget.latency=1s").refused("bytes=300", "minimum")


def test_a_table_of_latencies_as_a_spreadsheet_saves_it(cli, tmp_path, caplog):
    path, cells = tmp_path / "Pixel 3.csv", samples.NATS_CELLS
    rows = [f"{cell};{latency};7" for cell, latency in zip(cells, ("2500", "1500,5", "-1.0"), strict=True)]
    path.write_text("\r\n".join(["Timed in May", "", "Arch;Latency (us);Energy", *rows]), "utf-8-sig")
    settings = [*SEARCH.split(), "space=nb201", "retrain.epochs=0", f"budget.device={path}", "pnas.proxy_epochs=1"]
    with caplog.at_level(logging.ERROR):
        for method in ("shapley", "divs_evolution"):
            assert cli(settings, f"method={method} budget.latency=2ms").result["architecture"] == cells[1]
    assert cli(settings, "budget.latency=1ms").refused("minimum", "1.5ms")
    assert cli(settings, "budget.latency=1ms budget.column=speed").refused("latency_us")


def test_a_cut_that_is_over_its_budget_is_narrowed_and_no_more(tmp_path):
    from lnas.spaces.cut_sizer import CutSizer

    samples.write_timm(tmp_path / "weights", "mobilenetv2_035")
    space = lnas.PretrainedSpace(model=str(tmp_path / "weights"), sides=(32,))
    tariff = Tariff(rates=[Work(0, 0, 2e-8, 1e-7, 3e-7, 2e-3, 1e-2), Work(params=4, operators=90)])
    loose, tight = (
        CutSizer(space, Task((3, 32, 32), ("a", "b")), space.size, Budget(bytes=size), tariff=tariff)
        for size in (100_000, 90_000)
    )
    cut = loose.typical()
    assert 0.95 * 90_000 < tight.price(narrower := tight.fitted(cut))[3] <= 90_000 < loose.price(cut)[3]
    assert space.decode(narrower)[:2] == space.decode(cut)[:2]
    assert (space.decode(narrower)[2] <= space.decode(cut)[2]).all()
