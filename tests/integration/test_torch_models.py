"""A graphed module stands in for the module, and gives the kinds of result that models give."""

import copy
import io

import pytest
import torch
import transformers
from torch import distributions, nn
from torch_helpers import BY_VALUE, randn, same_as_eager

import relaunch

pytestmark = BY_VALUE


@pytest.fixture(autouse=True)
def without_autograd():
    with torch.no_grad():
        yield


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers, self.scale = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)), 1.0

    def forward(self, x, *, shift=None):
        y = self.layers(x) * self.scale
        return y if shift is None else y + shift


def test_it_has_the_models_attributes_and_methods_and_stays_graphed():
    def program(graphed):
        inner, x = Model(), randn(3, 4)
        model = graphed(inner).cuda().eval()
        yield list(model.parameters()), model.state_dict(), inner.training
        for call in range(8):
            model.scale = 1.0 if call < 4 else 2.0
            yield model(x), inner.scale
        del model.scale
        assert not hasattr(inner, "scale") and "layers" in dir(model)

    assert same_as_eager(program).replays == 4


def test_it_has_the_models_items():
    inner = nn.Sequential(nn.ReLU(), nn.Tanh())
    model = relaunch.graphed(inner)
    model[1] = nn.GELU()
    assert (len(model), model[0], list(model)) == (2, inner[0], list(inner))
    assert isinstance(inner[1], nn.GELU) and relaunch.graphed(Model())
    with pytest.raises(AttributeError, match="'Sequential' object has no attribute 'weight'"):
        _ = model.weight


def test_what_another_graphed_function_reads_through_it_is_guarded():
    def program(graphed):
        model, x = graphed(Model().cuda().eval()), randn(3, 4)
        step = graphed(lambda x: x * model.scale)
        for model.scale in [1.0] * 4 + [2.0] * 4:
            yield step(x)

    assert same_as_eager(program).replays == 4


def test_its_owner_has_the_same_checkpoint():
    owner = Model()
    keys = list(owner.state_dict())
    owner.fast = relaunch.graphed(owner.layers)
    assert list(owner.state_dict()) == keys


def saved_and_loaded(model):
    file = io.BytesIO()
    torch.save(model, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, saved_and_loaded])
@pytest.mark.parametrize("part", ["module", "forward"])
def test_a_copy_has_its_own_weights_and_graphs_and_the_same_options(duplicate, part):
    options = {"buckets": {"n": iter([4])}, "pad": {"x": relaunch.Pad({0: "n"}, 0)}}
    options |= {"trim": {0: "n"}, "pool": relaunch.Pool(), "device": relaunch.device("cuda:0")}
    plain = Model().cuda().eval()
    model = copy.deepcopy(plain)
    if part == "module":
        model = relaunch.graphed(model, **options)
    else:
        model.forward = relaunch.graphed(model.forward, **options)
    before = [model(randn(3, 4)) for _ in range(3)]
    other, other_plain = duplicate(model), copy.deepcopy(plain)
    for each in other, other_plain:
        each.layers[0].weight.fill_(5)
    for x in [randn(size, 4) for size in (3, 2, 4, 1)]:
        torch.testing.assert_close((model(x), other(x)), (plain(x), other_plain(x)))
    stats = (other if part == "module" else other.forward).stats()
    assert (len(before[0]), stats.calls, stats.replays) == (3, 4, 2)


def test_a_shallow_copy_shares_the_weights_and_not_the_settings():
    model = relaunch.graphed(Model())
    other = copy.copy(model)
    other.scale = 2.0
    assert (model.scale, other.layers, other.stats().calls) == (1.0, model.layers, 0)


def test_keywords_replay():
    def program(graphed):
        model, x, shift = graphed(Model().cuda().eval()), randn(3, 4), randn(4)
        for _ in range(4):
            yield model(x=x.normal_(), shift=shift.normal_()), model(x, shift=None)

    assert same_as_eager(program).replays == 4


def tiny_bert():
    sizes = {"hidden_size": 8, "intermediate_size": 8, "vocab_size": 32, "num_hidden_layers": 1}
    return transformers.BertModel(transformers.BertConfig(num_attention_heads=2, **sizes))


def test_a_model_output_is_made_again_and_trimmed_by_its_fields():
    length = {1: "length"}
    options = {
        "buckets": {"length": [8]},  # It is also the width of the pooled result.
        "pad": dict.fromkeys(["input_ids", "attention_mask"], relaunch.Pad(length, 0)),
        "trim": {"last_hidden_state": length, "pooler_output": None, "hidden_states": length},
    }

    def program(graphed):
        model = graphed(tiny_bert().cuda().eval(), **options)
        for size in (5, 3, 8, 6, 2, 7):
            ids = torch.randint(32, (2, size)).cuda()
            mask = torch.ones_like(ids)
            out = model(input_ids=ids, attention_mask=mask, output_hidden_states=True)
            assert list(out) == ["last_hidden_state", "pooler_output", "hidden_states"]
            assert out.attentions is None and out[1] is out.pooler_output is out["pooler_output"]
            yield out.to_tuple()

    assert same_as_eager(program).replays >= 3


def squashed(y):
    normal = distributions.Normal(y, y.exp())
    return distributions.TransformedDistribution(normal, distributions.TanhTransform())


def squashed_and_used(y):
    result = squashed(y)
    result.log_prob(y.tanh())
    return result


POLICIES = {
    "normal": lambda y: distributions.Normal(*y.abs().chunk(2, -1)),
    "independent": lambda y: distributions.Independent(distributions.Normal(y, y.exp()), 1),
    "categorical": lambda y: distributions.Categorical(logits=y),
    "squashed": squashed,
    "squashed and used": squashed_and_used,
}


@pytest.mark.parametrize("name", POLICIES)
def test_a_distribution_is_made_again(name, monkeypatch):
    monkeypatch.setattr(distributions.Distribution, "_validate_args", False)

    def program(graphed):
        model, x = Model().cuda().eval(), randn(3, 4)
        policy = graphed(lambda x: POLICIES[name](model(x) / 4))
        for each in [policy(x.normal_()) for _ in range(5)]:
            assert type(each) is type(POLICIES[name](x))
            action = each.sample()
            yield action, each.log_prob(action), tuple(each.batch_shape)

    assert same_as_eager(program).replays == 3


def test_results_that_share_memory_still_do():
    def views(x):
        whole = 2 * x
        return whole[1:], whole[:2].T, whole.view(torch.int16)[1, 1:], whole.shape

    def program(graphed):
        step, x = graphed(views), randn(3, 4)
        for *tensors, shape in [step(x.normal_()) for _ in range(5)]:
            tensors[0][0].add_(1)
            yield tensors, [each.stride() for each in tensors], list(shape)

    assert same_as_eager(program).replays == 3
