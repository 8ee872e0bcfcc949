"""The scaffold, with three pairs of its functions replaced: the norm, the MLP, and the head with its loss."""

import fused
import scaffold
import torch
from fused import launch
from scaffold import accumulate, kernel, linear_backward, linear_forward

__all__ = ["kernel"]


def replacing(function):
    setattr(scaffold, function.__name__, function)


@replacing
def llama_rms_norm_forward(self, hidden_states):
    output = hidden_states.new_empty(hidden_states.shape)
    launch(fused.norm, output, hidden_states, self.weight, output, self.variance_epsilon)
    return output, hidden_states


@replacing
def llama_rms_norm_backward(self, hidden_states, grads, d_output):
    d_input, d_weight = d_output.new_empty(d_output.shape), torch.zeros_like(self.weight)
    launch(fused.norm_backward, d_input, hidden_states, self.weight, d_output, d_input, d_weight, self.variance_epsilon)
    accumulate(grads, self.weight, d_weight)
    return d_input, 0  # the callers add the two terms that autograd has


@replacing
def llama_mlp_forward(self, x):
    gate, gate_saved = linear_forward(self.gate_proj, x)
    up, up_saved = linear_forward(self.up_proj, x)
    mixed = gate.new_empty(gate.shape)
    launch(fused.swiglu, mixed, gate, up, mixed)
    output, down_saved = linear_forward(self.down_proj, mixed)
    return output, (gate, up, gate_saved, up_saved, down_saved)


@replacing
def llama_mlp_backward(self, saved, grads, d_output):
    gate, up, gate_saved, up_saved, down_saved = saved
    d_mixed = linear_backward(self.down_proj, down_saved, grads, d_output)
    d_gate, d_up = gate.new_empty(gate.shape), up.new_empty(up.shape)
    launch(fused.swiglu_backward, gate, gate, up, d_mixed, d_gate, d_up)
    d_x = linear_backward(self.gate_proj, gate_saved, grads, d_gate)
    return d_x + linear_backward(self.up_proj, up_saved, grads, d_up)


@replacing
def llama_for_causal_lm_forward(self, input_ids):
    hidden_states, model_saved = scaffold.llama_model_forward(self.model, input_ids)
    logits, head_saved = linear_forward(self.lm_head, hidden_states)
    labels = torch.nn.functional.pad(input_ids[:, 1:], (0, 1), value=-100)
    losses, d_logits = logits.new_empty(labels.shape), logits.new_empty(logits.shape)
    launch(fused.loss, logits, logits, labels, losses, d_logits)
    count = (labels != -100).sum()
    return losses.sum() / count, (model_saved, head_saved, d_logits, count)


@replacing
def llama_for_causal_lm_backward(self, saved, grads, d_loss):
    model_saved, head_saved, d_logits, count = saved
    d_hidden_states = linear_backward(self.lm_head, head_saved, grads, d_logits * (d_loss / count))
    scaffold.llama_model_backward(self.model, model_saved, grads, d_hidden_states)
