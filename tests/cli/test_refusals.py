import pytest
from samples import TINY

from lnas.cli.arguments import normalise


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("shapley.permutation=3", ["Did you mean shapley.permutations"]),
        ("+typo=3", ["typo"]),
        ("sed=3", ["Did you mean seed"]),
        ("shapley.momentum=1.5", ["shapley.momentum=1.5", "less than 1"]),
        ("shapley.threshold=high", ["shapley.threshold='high'"]),
        ("shapley.warmup_epochs=9 trainer.max_epochs=4", ["shapley.warmup_epochs=9"]),
        ("shapley.sampling=exact", ["limit is 16"]),
        ("diversity.probability=2", ["diversity.probability=2"]),
        ("retrain.epochs=-1", ["retrain.epochs=-1"]),
        ("retrain.cells=1", ["retrain.cells=1"]),
        ("compile=maybe", ["compile='maybe'"]),
        ("trainer.max_epoch=3", ["Did you mean trainer.max_epochs"]),
        ("trainer.max_epochs=0", ["trainer.max_epochs=0"]),
        ("trainer.max_epochs=many", ["trainer.max_epochs='many'"]),
        ("trainer.limit_train_batches=1.5", ["trainer.limit_train_batches"]),
        ("trainer.devices=0", ["devices=0"]),
        ("trainer.num_nodes=2", ["torchrun"]),
        ("trainer.plugins=null", ["trainer.plugins"]),
        ("trainer.callbacks=[{_target_:argparse.Namespace}]", ["argparse.Namespace is no Callback"]),
        ("metric=auroc", ["metric=auroc", "Did you mean auc"]),
        ("metric=rmse", ["metric=rmse", "single-label"]),
        ("space.channels=6 space.partial_channels=4", ["space.channels=6", "multiple"]),
        ("space.chanels=8", ["Did you mean space.channels"]),
        ("space.operations=[sep_conv_3x4]", ["sep_conv_3x4"]),
        ("data.batch_size=0", ["data.batch_size=0"]),
        ("data.path=photos", ["data=folder"]),
        ("data=folder", ["data.path"]),
        ("data=npz data.path=absent.npz", ["absent.npz does not exist"]),
        ("space=gnn", ["darts, nb201", "cora or ppi"]),
        ("data=cora", ["space=gnn"]),
        ("space=pnas", ["divs_pnas"]),
        ("method=pnas space=dense pnas.blocks=30", ["pnas.blocks=30", "limit"]),
        ("budget.params=12", ["budget.params=12", "minimum"]),
        ("budget.params=lots", ["budget.params='lots'", "300k"]),
        ("experiment=shapley_dart", ["shapley_darts"]),
        ("experiment=retrain_cifar", ["architecture="]),
        ("architecture=darts_v2 space=nb201", ["space=darts"]),
        ("evaluator=table", ["evaluator.path"]),
        ("resume=nowhere", ["nowhere"]),
        ("resume=one reuse=other", ["only one"]),
        ("hardware=cpu compile=true trainer.precision=bf16-mixed", ["compile=true", "32 bits"]),
        ("experiment=shapley_gnn compile=true", ["compile=true", "only images"]),
        ("experiment=shapley_gnn retrain.cutout=0.5 export.onnx=true", ["retrain.cutout=0.5", "export.onnx=True"]),
        ("hardware=cpu trainer.precision=16-mixed", ["precision=16-mixed", "bf16-mixed"]),
        ("export.onnx=true retrain.epochs=0", ["export.onnx", "no model"]),
        ("experiment=study_sizes export.onnx=true", ["export.onnx"]),
        ("trainer.limit_test_batches=2 trainer.overfit_batches=1", ["limit_test_batches=2", "overfit_batches=1"]),
        ("trainer.min_epochs=50", ["trainer.min_epochs=50"]),
        ("search.auxiliary_weight=0.4", ["search.auxiliary_weight=0.4"]),
        ("method=random screen.size=5", ["screen.size=5"]),
        ("screen.epochs=3 shortlist.combine=vote", ["screen.epochs=3", "shortlist.combine=vote", "shortlist.size"]),
        ("budget.cut=operations", ["budget.cut=operations", "no budget"]),
        ("experiment=shapley_paper search.steps=50", ["search.steps=50", "trainer.max_epochs"]),
        ("experiment=shapley_gnn export.pt2=true search.image_size=16", ["export.pt2", "search.image_size=16"]),
        ("evaluator.queries=5", ["evaluator.queries=5"]),
        ("method._target_=argparse.Namespace", ["method._target_"]),
        ("space=nb201 retrain.cells=5000", ["retrain.cells=5000", "limit is 1,000"]),
    ],
)
def test_bad_input_is_refused_by_name_and_leaves_nothing(cli, monkeypatch, command, words):
    monkeypatch.setattr("pytorch_lightning.Trainer.fit", lambda *_, **__: pytest.fail("It began to train."))
    assert cli(command).refused(*words)


def test_a_pasted_cell_and_a_runs_folder_are_architectures(cli):
    cell = "|nor_conv_3x3~0|+|none~0|skip_connect~1|+|none~0|none~1|nor_conv_1x1~2|"
    first = cli(TINY, "retrain.epochs=0", [f"architecture={cell}"])
    assert first.result["architecture"] == cell
    assert cli(TINY, f"retrain.epochs=0 architecture={first.folder}").result["architecture"] == cell


def test_paths_are_quoted_and_flags_go_first():
    assert normalise(["data.path=a=b/avión [1]", "--config-dir", "c"]) == [
        "--config-dir",
        "c",
        '++data.path="a=b/avión [1]"',
    ]
    assert normalise(["-m", "data.path=á,b"]) == ["-m", '++data.path="á","b"']
