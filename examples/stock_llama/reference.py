"""The loss of Hugging Face's Llama, unedited. It needs `pip install transformers`."""

import torch
import transformers


class reference(torch.nn.Module):
    def __init__(self, heads, vocab):
        super().__init__()
        config = transformers.LlamaConfig(
            vocab_size=vocab,
            hidden_size=8 * heads,
            intermediate_size=20 * heads,
            num_attention_heads=heads,
            num_key_value_heads=1,
            num_hidden_layers=2,
            use_cache=False,
        )
        self.model = transformers.LlamaForCausalLM(config)

    def forward(self, tokens):
        return self.model(input_ids=tokens, labels=tokens).loss


def make_module_args(batch, seq, heads, vocab):
    return heads, vocab


def make_inputs(batch, seq, heads, vocab):
    return (torch.randint(vocab, (batch, seq)),)


DOMAIN = {"batch": [1, 3], "seq": [2, 5, 7], "heads": [2, 4], "vocab": [19, 29]}
EQUIVALENCE = "structural"
