"""Graph explanations, against plain calls on graphs whose edges are really gone."""

import itertools
import sys

import matplotlib
import pytest
import torch
from torch import nn
from torch_geometric import nn as gnn
from torch_geometric.data import Batch, Data
from torch_geometric.explain import Explainer, ExplainerAlgorithm, fidelity, unfaithfulness
from torch_geometric.utils import to_undirected

from captum_suffnec import graph

matplotlib.use("agg")
pytestmark = pytest.mark.filterwarnings("ignore:For index")
MULTICLASS, BINARY, REGRESSION = "multiclass_classification", "binary_classification", "regression"


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


class Net(nn.Module):
    """Any function of some layers and the graph."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers, self.sizes = function, nn.ModuleList(layers), []

    def forward(self, x, edge_index, **extras):
        self.sizes.append(len(x))
        return self.function(*self.layers, x, edge_index, **extras)


def explainer(model, level="node", mode=REGRESSION, nodes=None, edges="object", **options):
    config = {"mode": mode, "task_level": level, "return_type": options.pop("returns", "raw")}
    kind = options.pop("kind", "model")
    return Explainer(model, graph.SuffNecExplainer(**options), kind, config, nodes, edges)


def chain(n):
    return to_undirected(torch.stack([torch.arange(n - 1), torch.arange(1, n)]))


def random_graph(n=40, n_edges=55):
    return torch.randn(n, 3), to_undirected(torch.randint(n, (2, n_edges)), num_nodes=n)


def spread(x, edge_index, weights=1):
    return torch.zeros_like(x).index_add(0, edge_index[1], weights * x[edge_index[0]])


def two_hops(x, edge_index):
    return spread(spread(x, edge_index), edge_index)


def marked(n, *nodes):
    return torch.zeros(n, 1).index_fill(0, torch.tensor(nodes), 1)


def names(explanation, index):
    return set(explanation.results[index].selected_names[0])


def assert_measured(explanation, index, run, edges=True):
    """``run(x, kept edges)`` gives the explained value."""
    x, own = explanation.x, explanation.results[index]
    kept = explanation.edge_mask > 0 if edges else torch.ones(explanation.num_edges, dtype=bool)
    nodes = explanation.get("node_mask")
    nodes = nodes.flatten() if nodes is not None and x.dim() == 1 else nodes
    cases = {
        "prediction": (x, kept | True),
        "kept_prediction": (x if nodes is None else x * nodes, kept),
        "removed_prediction": (x if nodes is None else x * (1 - nodes), kept ^ edges),
        "baseline_prediction": (x if nodes is None else 0 * x, kept & (not edges)),
    }
    for name, case in cases.items():
        with torch.no_grad():
            wanted = run(*case).flatten()
        torch.testing.assert_close(getattr(own, name).flatten(), wanted, atol=2e-4, rtol=2e-4)


def stacked(first, second, x, edge_index):
    return second(first(x, edge_index).tanh(), edge_index)


MODELS = {
    "degrees": lambda: gnn.GCN(3, 8, 2, 1),
    "attention": lambda: gnn.GAT(3, 8, 2, 1, heads=2),
    "means": lambda: gnn.GraphSAGE(3, 8, 3, 1, dropout=0.5, norm="batch_norm"),
    "one layer, many hops": lambda: Net(lambda conv, *graph: conv(*graph), gnn.TAGConv(3, 1, K=4)),
    "statistics of the graph": lambda: gnn.GCN(3, 8, 2, 1, norm="graph_norm"),
    "an embedding per node": lambda: Net(
        lambda table, conv, x, edges: conv(x + table.weight, edges),
        nn.Embedding(40, 3),
        gnn.GraphConv(3, 1),
    ),
    "the other flow": lambda: gnn.GIN(3, 8, 2, 1, flow="target_to_source"),
}


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("kind", MODELS)
def test_a_nodes_numbers_are_those_of_the_whole_graph_with_edges_deleted(kind, directed):
    model, (x, edges) = MODELS[kind]().eval(), random_graph()
    edges = edges[:, torch.rand(edges.shape[1]) < 0.7] if directed else edges
    node = int(edges.flatten().bincount().argmax())
    explanation = explainer(model)(x, edges, index=node)
    own = explanation.results[node]
    left = own.prediction - own.kept_prediction, own.removed_prediction - own.baseline_prediction
    way = own.prediction - own.baseline_prediction
    assert own.size > 0 and (torch.cat(left) / way).relu().mean() <= 0.1
    assert_measured(explanation, node, lambda x, kept: model(x, edges[:, kept])[node])


@pytest.mark.parametrize("edges", ["object", None])
@pytest.mark.parametrize("nodes", ["object", "common_attributes", "attributes"])
def test_node_masks_are_measured_as_pyg_applies_them(nodes, edges):
    model, (x, edge_index) = gnn.GCN(3, 8, 2, 1), random_graph()
    node = int(edge_index[0, 0])
    explanation = explainer(model, nodes=nodes, edges=edges)(x, edge_index, index=node)
    shape = {"object": (40, 1), "common_attributes": (1, 3), "attributes": (40, 3)}[nodes]
    assert explanation.node_mask.shape == shape and explanation.node_mask.any()
    assert ("edge_mask" in explanation) == bool(edges)
    assert_measured(
        explanation, node, lambda x, kept: model(x, edge_index[:, kept])[node], bool(edges)
    )


@pytest.mark.parametrize(
    ("alpha", "answers"),
    [
        (1, [{"3-4", "4-5"}, {"5-6", "6-7"}]),
        (0, [set(pair) for pair in itertools.product(["3-4", "4-5"], ["5-6", "6-7"])]),
    ],
)
def test_either_path_suffices_and_both_must_be_cut(alpha, answers):
    model = Net(lambda x, edges: two_hops(x, edges).clamp_max(1))
    explanation = explainer(model, alpha=alpha)(marked(12, 3, 7), chain(12), index=5)
    assert names(explanation, 5) in answers and explanation.results[5].status == ["optimal"]
    assert explanation.edge_mask.sum() == 4  # both directions
    assert torch.equal(explanation.edge_attributions > 0.5, explanation.edge_mask > 0)


@pytest.mark.parametrize("level", ["node", "graph"])
def test_edges_outside_the_set_rank_by_their_effect_on_the_intact_graph(level):
    x = torch.tensor([0.0, 1, -3, 100, 0, 2]).unsqueeze(1)
    star = torch.stack([torch.arange(1, 6), torch.zeros(5, dtype=torch.long)])
    model = Net(lambda x, edges: spread(x, edges)[: None if level == "node" else 1])
    explanation = explainer(model, level)(x, star, index=0)
    assert explanation.edge_attributions.argsort(descending=True).tolist() == [2, 1, 4, 0, 3]


def test_directions_can_be_told_apart():
    explanation = explainer(Net(two_hops), undirected=False)(marked(9, 3), chain(9), index=5)
    assert names(explanation, 5) == {"3->4", "4->5"}
    assert chain(9)[:, explanation.edge_mask > 0].T.tolist() == [[3, 4], [4, 5]]


def test_nodes_and_entries_are_named():
    x = torch.ones(9, 2).index_put((torch.tensor(3), torch.tensor(1)), torch.tensor(99.0))
    model = Net(lambda x, edges: two_hops(x, edges)[:, 1])
    answers = {"object": "node 3", "attributes": "node 3 column 1", "common_attributes": "column 1"}
    for nodes, name in answers.items():
        assert names(explainer(model, nodes=nodes, edges=None)(x, chain(9), index=5), 5) == {name}
    by_column = explainer(model, nodes="attributes", edges=None, baselines=torch.tensor([0, 1]))
    assert by_column(x, chain(9), index=5).results[5].baseline_prediction == 4


def test_a_path_is_found_among_thousands_of_edges_in_few_passes():
    x, edges = marked(3001, 3000), torch.randint(100, (2, 6000))
    edges = to_undirected(torch.cat([edges, torch.tensor([[0, 3000], [77, 77]])], 1))
    model = Net(lambda x, edges: two_hops(x, edges).clamp_max(1))
    assert names(explainer(model)(x, edges, index=0), 0) == {"0-77", "77-3000"}
    assert len(model.sizes) < 30


def test_the_search_sees_only_the_receptive_field():
    model = Net(two_hops)
    explainer(model)(marked(5000, 3), chain(5000), index=5)
    assert model.sizes.count(5000) == 5  # PyG's own call, the same again, and three confirmations
    assert sorted(model.sizes)[-6] < 100


def test_a_field_that_only_the_intact_graph_vouches_for_is_widened():
    def model(x, edges):  # 1 if any neighbour is marked, or has a marked neighbour
        return (spread(x, edges) + two_hops(x, edges)).clamp_max(1)

    explanation = explainer(Net(model), alpha=0)(marked(9, 3, 6), chain(9), index=5)
    assert explanation.results[5].size == 2
    assert_measured(explanation, 5, lambda x, kept: model(x, chain(9)[:, kept])[5])


def test_a_cached_layer_sees_the_deletions_and_keeps_its_cache():
    layers = gnn.GCNConv(3, 4, cached=True), gnn.SGConv(4, 1, cached=True)
    model, (x, edges) = Net(stacked, *layers), random_graph()
    node, before = int(edges[0, 0]), model(x, edges)
    explanation = explainer(model)(x, edges, index=node)
    assert torch.equal(model(x, edges[:, :0]), before) and explanation.edge_mask.any()
    for layer in layers:
        layer.cached, layer._cached_edge_index, layer._cached_x = False, None, None
    assert_measured(explanation, node, lambda x, kept: model(x, edges[:, kept])[node])


class Molecules(nn.Module):
    def __init__(self):
        super().__init__()
        self.atoms, self.head = nn.Embedding(4, 6), nn.Linear(6, 2)
        self.conv = gnn.GINEConv(nn.Sequential(nn.Linear(6, 6), nn.Tanh()), edge_dim=2)

    def forward(self, x, edge_index, edge_attr, heat, batch=None):
        hidden = self.conv(self.atoms(x), edge_index, edge_attr)
        return self.head(gnn.global_add_pool(hidden, batch)) * heat


def molecule(n):
    edges = random_graph(n, 2 * n)[1]
    extras = {"edge_attr": torch.randn(edges.shape[1], 2), "heat": torch.rand(1, 1) + 1}
    return Data(torch.randint(4, (n,)), edges, **extras)


@pytest.mark.parametrize("nodes", [None, "object"])
def test_each_graph_of_a_batch_gets_the_set_that_it_gets_alone(nodes):
    model, graphs = Molecules(), [molecule(n) for n in (7, 12, 9)]
    batch, explain = Batch.from_data_list(graphs), explainer(model, "graph", nodes=nodes)
    extras = {name: batch[name] for name in ("edge_attr", "heat", "batch")}
    together = explain(batch.x, batch.edge_index, **extras)
    alone = [explain(g.x, g.edge_index, edge_attr=g.edge_attr, heat=g.heat) for g in graphs]
    assert torch.equal(together.edge_mask, torch.cat([one.edge_mask for one in alone]))
    assert list(together.results) == [0, 1, 2] and together.results[1].goal == "match"
    g = graphs[1]
    assert_measured(
        alone[1],
        0,
        lambda x, kept: model(x.long(), g.edge_index[:, kept], g.edge_attr[kept], g.heat),
    )


def test_a_graph_model_that_takes_no_batch_is_called_plainly():
    model = Net(lambda x, edges: two_hops(x, edges)[0].sum())
    assert names(explainer(model, "graph")(marked(6, 2), chain(6)), 0) == {"0-1", "1-2"}


def test_a_link_is_explained():
    def score(x, edges, edge_label_index):
        return spread(x, edges)[edge_label_index].prod(0).flatten()

    links = torch.tensor([[0, 2], [1, 8]])
    explanation = explainer(Net(score), "edge")(
        marked(12, 3, 9), chain(12), index=1, edge_label_index=links
    )
    assert names(explanation, 1) == {"2-3", "8-9"}


def test_as_many_edges_as_nodes_do_not_confuse_the_arguments():
    def model(x, edges, edge_weight, scale):
        return spread(x * scale, edges, edge_weight)

    ring = torch.stack([torch.arange(5), torch.arange(1, 6) % 5]).flip(1)
    extras = {"edge_weight": torch.arange(1.0, 6).view(5, 1), "scale": 10 * marked(5, 1)}
    own = explainer(Net(model))(torch.ones(5, 1), ring, index=2, **extras).results[2]
    assert own.selected_names == [["1->2"]] and own.kept_prediction == 40


def logits(x, edges):
    evidence = 6 * two_hops(x, edges) - 3
    return torch.cat([-evidence, evidence, 0 * evidence], 1)


@pytest.mark.parametrize(
    ("mode", "returns", "read", "probability"),
    [
        (MULTICLASS, "raw", lambda z: z, 0.9503),
        (MULTICLASS, "log_probs", lambda z: z.log_softmax(1), 0.9503),
        (MULTICLASS, "probs", lambda z: z.softmax(1), 0.9503),
        (BINARY, "raw", lambda z: z[:, 1], 0.9526),
        (BINARY, "raw", lambda z: z[:, :1], 0.0474),
        (BINARY, "probs", lambda z: z[:, 1].sigmoid(), 0.9526),
    ],
)
@pytest.mark.parametrize("goal", [None, "decision"])
def test_every_kind_of_output_is_read_as_a_probability(mode, returns, read, probability, goal):
    model = Net(lambda *graph: read(logits(*graph)))
    explain = explainer(model, mode=mode, returns=returns, goal=goal)
    explanation = explain(marked(9, 3), chain(9), index=5)
    assert names(explanation, 5) == {"3-4", "4-5"}
    assert float(explanation.results[5].prediction) == pytest.approx(probability, abs=1e-4)


def test_a_phenomenon_explains_its_label():
    explain, labels = (
        explainer(Net(logits), mode=MULTICLASS, kind="phenomenon"),
        torch.full((9,), 2),
    )
    own = explain(marked(9, 3) / 2, chain(9), target=labels, index=5).results[5]
    assert float(own.prediction) == pytest.approx(1 / 3) and own.size == 2


def test_pygs_own_metrics_subgraphs_and_plots_work(tmp_path):
    conv = gnn.SimpleConv()
    model = Net(
        lambda conv, x, edges: (conv(conv(x, edges), edges) - 0.5) * torch.tensor([-9, 9]), conv
    )
    explain = explainer(model, mode=MULTICLASS)
    explanation = explain(marked(9, 3), chain(9), index=5)
    assert isinstance(explain.algorithm, ExplainerAlgorithm) and explanation.validate()
    assert fidelity(explain, explanation) == (1, 0) and unfaithfulness(explain, explanation) < 1e-5
    assert explanation.get_explanation_subgraph().edge_index.unique().tolist() == [3, 4, 5]
    assert explanation.get_complement_subgraph().num_edges == 12
    explanation.visualize_graph(str(tmp_path / "set.png"), "networkx")
    assert (tmp_path / "set.png").stat().st_size > 1000


def test_several_nodes_have_their_own_sets_and_share_the_mask():
    for index in (torch.tensor([5, 1]), marked(9, 1, 5).flatten() > 0):
        explanation = explainer(Net(two_hops))(marked(9, 3), chain(9), index=index)
        assert names(explanation, 1) == {"1-2", "2-3"} and names(explanation, 5) == {"3-4", "4-5"}
        assert explanation.edge_mask.sum() == 8


def needs_balance(x, edges):
    """Class 0, unless exactly one of the marked neighbours is there."""
    count = spread(x, edges)
    return torch.cat([3 - count / 4, 6.0 * (count == 1)], 1)


def test_a_class_that_needs_no_edge_has_an_empty_set_and_a_decision_has_a_cure():
    star = to_undirected(torch.stack([torch.zeros(30, dtype=torch.long), torch.arange(1, 31)]))
    x, model = marked(31, 4, 17), Net(needs_balance)
    with pytest.warns(UserWarning, match="index 0, the set is empty") as caught:
        explanation = explainer(model, mode=MULTICLASS, size=3)(x, star, index=0)
    assert caught[0].filename == __file__ and explanation.results[0].status == ["trivial"]
    assert not explanation.edge_mask.any() and explanation.edge_attributions.max() < 0.5
    assert star[:, explanation.edge_attributions > 0.1].unique().tolist() == [0, 4, 17]
    flipped = explainer(model, mode=MULTICLASS, goal="decision", alpha=0)(x, star, index=0)
    assert names(flipped, 0) in ({"0-4"}, {"0-17"}) and flipped.results[0].removed_decision == 1


@pytest.mark.parametrize("edges", [chain(4), chain(1)], ids=["isolated", "edgeless"])
def test_a_node_with_no_edges_is_trivial(edges):
    explanation = explainer(gnn.GCN(3, 4, 2, 2), mode=MULTICLASS)(torch.randn(6, 3), edges, index=5)
    assert explanation.results[5].status == ["trivial"] and not explanation.edge_mask.any()


def test_the_budgets_hold():
    model, (x, edges) = Net(two_hops), random_graph(30, 90)
    x = x[:, :1].abs()
    assert explainer(model, size=4)(x, edges, index=0).results[0].size == 4
    assert explainer(model, max_evaluations=60)(x, edges, index=0).results[0].n_evaluations <= 60
    model.sizes.clear()
    explainer(model, internal_batch_size=3)(x, edges, index=0)
    assert max(model.sizes) <= 3 * len(x)


def test_a_model_that_works_in_place_leaves_the_inputs_alone():
    model, x = Net(lambda x, edges: two_hops(x.mul_(2), edges)), marked(9, 3)
    algorithm = explainer(model).algorithm
    own = algorithm(model, x, chain(9), target=None, index=5).results[5]
    assert own.kept_prediction == own.prediction == 2 and torch.equal(x, marked(9, 3))


@pytest.mark.parametrize(
    ("options", "call", "message"),
    [
        ({"alpha": 2}, {}, "alpha must"),
        ({"goal": "flip"}, {}, "goal must"),
        ({"size": 2, "rtol": 0.1}, {}, "not both"),
        ({"solver": "gumbel"}, {}, "needs gradients"),
        ({"baselines": torch.ones(4)}, {}, "one for each of the 1 columns"),
        ({"mode": BINARY}, {}, "returns 3 values per node"),
        ({"mode": REGRESSION, "kind": "phenomenon"}, {}, "explanation_type='model'"),
        ({"kind": "phenomenon"}, {"target": torch.tensor([1])}, "each of the model's 9 outputs"),
        ({"kind": "phenomenon"}, {"target": torch.full((9,), -1)}, "no such class"),
        ({"internal_batch_size": 0}, {}, "internal_batch_size must"),
        ({}, {"index": 9}, "index must pick"),
        ({"model": lambda *graph: logits(*graph).softmax(1)}, {}, "return_type='probs'"),
        ({"model": lambda *graph: logits(*graph) + torch.randn(1, 3)}, {}, "not deterministic"),
    ],
)
def test_bad_arguments_are_named(options, call, message):
    options = {"mode": MULTICLASS, "model": logits} | options
    with pytest.raises(ValueError, match=message):
        explain = explainer(Net(options.pop("model")), **options)
        explain(marked(9, 3), chain(9), **{"index": 5} | call)


@pytest.mark.parametrize(
    ("x", "edges", "message"),
    [
        ({"paper": torch.ones(2, 1)}, {}, "to_homogeneous"),
        (None, chain(2), "torch.ones"),
        (torch.ones(2, 1), torch.eye(2).to_sparse(), "to_edge_index"),
    ],
    ids=["heterogeneous", "featureless", "sparse"],
)
def test_other_kinds_of_graph_are_refused_with_a_cure(x, edges, message):
    with pytest.raises(TypeError, match=message):
        explainer(Net(pytest.fail)).algorithm(Net(pytest.fail), x, edges, target=None)


def test_without_pyg_the_class_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch_geometric", None)
    with pytest.raises(ImportError, match=r"captum_suffnec\[graph\]"):
        graph.SuffNecExplainer()
