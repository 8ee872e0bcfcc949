"""References that wrap unedited `transformers` models, at tiny sizes and with their default settings."""

TEMPLATE = '''"""The loss of a stock {model}."""

import torch
import transformers


class reference(torch.nn.Module):
    def __init__(self):
        super().__init__()
        config = transformers.{model}.config_class({settings})
        self.model = transformers.{model}(config)

    def forward(self, {names}):
        return self.model({passed}).loss


def make_inputs(batch, {size}):
    return {made}


DOMAIN = {{"batch": [1, 2, 3], "{size}": {sizes}}}
EQUIVALENCE = "structural"
'''

TOKENS = "torch.randint(3, 29, (batch, seq))"
TEXT = {"input_ids": TOKENS, "labels": TOKENS}
PADDED = TEXT | {"attention_mask": "(torch.arange(seq) < torch.randint(1, seq + 1, (batch, 1))).long()"}
CLASSES = "torch.randint(3, (batch,))"
IMAGES = {"pixel_values": "torch.randn(batch, 3, side, side)", "labels": CLASSES}

_LAYERS = "hidden_size=16, intermediate_size=24, num_attention_heads=2, num_hidden_layers={depth}"
_WORDS = "vocab_size=29, pad_token_id=0, bos_token_id=1, eos_token_id=2"
_DECODER = f"{_WORDS}, {_LAYERS}, num_key_value_heads=1"
_ENCODER = f"{_WORDS}, {_LAYERS}, max_position_embeddings=12"

# The class, its settings and its inputs.
MODELS = {
    "llama": ("LlamaForCausalLM", _DECODER, TEXT),
    "mistral": ("MistralForCausalLM", _DECODER, TEXT),
    "qwen3": ("Qwen3ForCausalLM", f"{_DECODER}, head_dim=6", TEXT),
    "gemma2": ("Gemma2ForCausalLM", f"{_DECODER}, head_dim=6", TEXT),
    "phi3": ("Phi3ForCausalLM", _DECODER, TEXT),
    "gpt_neox": ("GPTNeoXForCausalLM", _ENCODER, TEXT),
    "gpt2": ("GPT2LMHeadModel", f"{_WORDS}, n_embd=16, n_head=2, n_positions=12, n_layer={{depth}}", TEXT),
    "opt": (
        "OPTForCausalLM",
        f"{_WORDS}, hidden_size=16, ffn_dim=24, num_attention_heads=2, max_position_embeddings=12, "
        "num_hidden_layers={depth}",
        TEXT,
    ),
    "mixtral": ("MixtralForCausalLM", f"{_DECODER}, num_local_experts=4", TEXT),
    "qwen3_moe": (
        "Qwen3MoeForCausalLM",
        f"{_DECODER}, num_experts=4, num_experts_per_tok=2, moe_intermediate_size=12",
        TEXT,
    ),
    "bert": ("BertForMaskedLM", _ENCODER, PADDED),
    "t5": (
        "T5ForConditionalGeneration",
        "vocab_size=29, d_model=16, d_kv=6, d_ff=24, num_heads=2, decoder_start_token_id=0, num_layers={depth}",
        TEXT,
    ),
    "vit": ("ViTForImageClassification", f"{_LAYERS}, image_size=8, patch_size=4, num_labels=3", IMAGES),
    "convnext": (
        "ConvNextForImageClassification",
        "hidden_sizes=[4, 6], depths=[{depth}, {depth}], num_stages=2, patch_size=2, num_labels=3",
        IMAGES,
    ),
    "resnet": (
        "ResNetForImageClassification",
        "embedding_size=4, hidden_sizes=[8], depths=[{depth}], num_labels=3",
        IMAGES,
    ),
}


def stock_reference(name, depth=1):
    model, settings, inputs = MODELS[name]
    size, sizes = ("side", [8] if name == "vit" else [8, 12]) if inputs is IMAGES else ("seq", [2, 5, 7])
    return TEMPLATE.format(
        model=model,
        settings=settings.format(depth=depth),
        names=", ".join(inputs),
        passed=", ".join(f"{each}={each}" for each in inputs),
        made=", ".join(inputs.values()),
        size=size,
        sizes=sizes,
    )
