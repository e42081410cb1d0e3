"""Each encoder equals its library's own pipeline, and refuses what it cannot load faithfully."""

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.nn import functional as F
from torchvision.transforms.functional import to_pil_image

from arena import InputError
from arena_plugins.encoders.features import EncoderConfig
from arena_plugins.encoders.sources import resolve_source
from arena_plugins.modalities.texts import Texts

STRINGS = ["t1w1 t2w2 t3w3 t4w4", "", "t5w5", "t1w1 " * 100, "the t7w7 !"]


def load_encoder(directory, modality_name, size=None, prefix=None):
    source = resolve_source(directory, None)
    return EncoderConfig(source, modality_name, size, prefix).load_encoder()


def describe_modules(*kinds, package="sentence_transformers.models"):
    return [
        {"path": f"{index}_{kind}" if index else "", "type": f"{package}.{kind}"}
        for index, kind in enumerate(["Transformer", *kinds])
    ]


@pytest.fixture(scope="module")
def token_states(text_model_directory):
    """The last hidden states [tokens, width] of each of `STRINGS`, encoded without padding."""
    from transformers import AutoModel, AutoTokenizer

    model = AutoModel.from_pretrained(text_model_directory)
    tokenizer = AutoTokenizer.from_pretrained(text_model_directory)
    return [
        model(**tokenizer(string, truncation=True, max_length=24, return_tensors="pt"))[0][0]
        for string in STRINGS
    ]


@pytest.fixture(scope="module")
def smooth_images():
    """Images that 8 bits represent exactly, and that resampling does not push out of range."""
    coarse = torch.rand(2, 3, 3, 4, generator=torch.Generator().manual_seed(0)) * 0.6 + 0.2
    return F.interpolate(coarse, (20, 28), mode="bilinear").mul(255).round() / 255


@pytest.mark.parametrize(
    ("config", "pool"),
    [
        (None, lambda states: states.mean(0)),
        ({"pooling_mode_cls_token": True}, lambda states: states[0]),
        ({"pooling_mode_max_tokens": True}, lambda states: states.amax(0)),
        ({"pooling_mode": "lasttoken"}, lambda states: states[-1]),
        ({"pooling_mode": "mean_sqrt_len_tokens"}, lambda s: s.sum(0) / len(s) ** 0.5),
        (
            {"pooling_mode_weightedmean_tokens": True},
            lambda s: F.normalize(torch.arange(1.0, len(s) + 1), p=1, dim=0) @ s,
        ),
    ],
)
def test_pooling_ignores_padding_and_order(
    text_model_directory, copy_model, token_states, config, pool
):
    files = {"modules.json": describe_modules("Pooling"), "1_Pooling/config.json": config}
    encoder = load_encoder(copy_model(text_model_directory, config and files), "text")
    expected = torch.stack([pool(states) for states in token_states])
    torch.testing.assert_close(encoder(Texts(STRINGS)), expected, atol=1e-4, rtol=0)


def test_dense_and_normalize_modules_follow_pooling(text_model_directory, copy_model, token_states):
    files = {
        "modules.json": describe_modules("Pooling", "Dense", "Normalize"),
        "1_Pooling/config.json": {"pooling_mode_cls_token": True},
        "2_Dense/config.json": {"activation_function": "torch.nn.modules.activation.Tanh"},
    }
    directory, weight = copy_model(text_model_directory, files), torch.eye(5, 32)
    save_file({"linear.weight": weight}, directory / "2_Dense" / "model.safetensors")
    expected = F.normalize(torch.stack([states[0, :5] for states in token_states]).tanh())
    torch.testing.assert_close(load_encoder(directory, "text")(Texts(STRINGS)), expected)


def test_prefix_overrides_default_prompt(text_model_directory, copy_model):
    config = {"prompts": {"search": "query "}, "default_prompt_name": "search"}
    directory = copy_model(text_model_directory, {"config_sentence_transformers.json": config})
    plain_encoder = load_encoder(text_model_directory, "text")
    for prefix, expected in [(None, "query t1w1"), ("the ", "the t1w1"), ("", "t1w1")]:
        actual = load_encoder(directory, "text", prefix=prefix)(Texts(["t1w1"]))
        assert torch.equal(actual, plain_encoder(Texts([expected])))


def test_transformers_image_encoder_matches_pil_pipeline(image_model_directory, smooth_images):
    from transformers import AutoImageProcessor, ViTForImageClassification

    processor = AutoImageProcessor.from_pretrained(image_model_directory)
    pixels = processor([to_pil_image(image + 1e-4) for image in smooth_images], return_tensors="pt")
    model = ViTForImageClassification.from_pretrained(image_model_directory)
    expected = model.vit(**pixels).last_hidden_state[:, 0]
    actual = load_encoder(image_model_directory, "image")(smooth_images)
    torch.testing.assert_close(actual, expected, atol=0.1, rtol=0)


def test_timm_encoder_matches_pil_pipeline(timm_model_directory, smooth_images):
    import timm

    model = timm.create_model(f"local-dir:{timm_model_directory}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    pixels = torch.stack([transform(to_pil_image(image + 1e-4)) for image in smooth_images])
    expected = model.forward_head(model.forward_features(pixels), pre_logits=True)
    actual = load_encoder(timm_model_directory, "image")(smooth_images)
    torch.testing.assert_close(actual, expected, atol=0.05, rtol=0)


@pytest.mark.parametrize("fixture_name", ["image_model_directory", "timm_model_directory"])
def test_size_sets_network_input_and_greyscale_is_expanded(request, smooth_images, fixture_name):
    encoder, shapes = load_encoder(request.getfixturevalue(fixture_name), "image", size=48), []
    convolution = next(layer for layer in encoder.modules() if isinstance(layer, torch.nn.Conv2d))
    convolution.register_forward_pre_hook(lambda _, arguments: shapes.append(arguments[0].shape))
    assert encoder(smooth_images[:, :1]).isfinite().all()
    assert shapes == [(2, 3, 48, 48)]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            {"config.json": {"model_type": "custom", "auto_map": {"AutoConfig": "code.Config"}}},
            "custom code, which is never run",
        ),
        ({"modules.json": describe_modules(package="code")}, "custom code code.Transformer"),
        ({"modules.json": describe_modules("LSTM")}, "LSTM in modules.json is not supported"),
        ({"modules.json": describe_modules("Pooling")}, "1_Pooling/config.json is missing"),
        ({"config.json": {"num_hidden_layers": 2}}, "lacks 16 weights of BertModel"),
    ],
)
def test_unsupported_model_is_refused(text_model_directory, copy_model, tmp_path, files, message):
    directory = copy_model(text_model_directory, files)
    (directory / "code.py").write_text(f"open({str(tmp_path / 'executed')!r}, 'w')")
    with pytest.raises(InputError, match=message):
        load_encoder(directory, "text")
    assert not (tmp_path / "executed").exists()


def test_pickled_and_truncated_weights_are_refused(text_model_directory, copy_model):
    directory = copy_model(text_model_directory)
    weights_file = directory / "model.safetensors"
    torch.save(load_file(weights_file), directory / "pytorch_model.bin")
    weights_file.write_bytes(weights_file.read_bytes()[:-100])
    with pytest.raises(InputError, match="Cannot load model="):
        load_encoder(directory, "text")
    weights_file.unlink()
    with pytest.raises(InputError, match=r"has no model\.safetensors"):
        load_encoder(directory, "text")
