"""Written by `kernelgate scaffold` from the reference's autograd graph. It raises NotImplementedError on arguments that
are not as its traces assumed.
"""

import functools
import torch
import transformers

aten = torch.ops.aten


# From the reference, to build the same state.
class reference(torch.nn.Module):

    def __init__(self, heads, vocab):
        super().__init__()
        config = transformers.LlamaConfig(vocab_size=vocab, hidden_size=8 * heads, intermediate_size=20 * heads,
                num_attention_heads=heads, num_key_value_heads=1, num_hidden_layers=2, use_cache=False)
        self.model = transformers.LlamaForCausalLM(config)


class kernel(reference):
    def forward_backward(self, tokens):
        if not fits(self, tokens):
            raise NotImplementedError('this scaffold was not traced for such sizes, dtypes or arguments')
        # return self.model(input_ids=tokens, labels=tokens).loss
        loss, model_saved = llama_for_causal_lm_forward(self.model, tokens)

        grads = {}
        d_loss = torch.ones_like(loss)

        # backward of: return self.model(input_ids=tokens, labels=tokens).loss
        llama_for_causal_lm_backward(self.model, model_saved, grads, d_loss)

        return loss, collected(self, grads)


def llama_for_causal_lm_forward(self, input_ids):
    batch, seq = input_ids.shape[:2]

    # outputs: BaseModelOutputWithPast = self.model(input_ids=input_ids, attention_mask=attention_m...
    hidden_states, model_saved = llama_model_forward(self.model, input_ids)

    # logits = self.lm_head(hidden_states)
    logits, lm_head_saved = linear_forward(self.lm_head, hidden_states)

    # labels = nn.functional.pad(labels, (0, 1), value=ignore_index)
    labels = aten.constant_pad_nd(input_ids, [0, 1], -100.0)

    # shift_labels = labels[..., 1:].contiguous()
    shift_labels = labels[:, 1:].contiguous()

    # logits = logits.view(-1, vocab_size)
    logits_2 = logits.view(-1, self.vocab_size)

    # shift_labels = shift_labels.view(-1)
    shift_labels_2 = shift_labels.view(-1)

    # loss = nn.functional.cross_entropy(source, target, ignore_index=ignore_index, reduction=reduc...
    log_softmax = aten._log_softmax(logits_2, 1, False)
    loss, total_weight = aten.nll_loss_forward(log_softmax, shift_labels_2, None, 1, -100)
    return loss, (model_saved, lm_head_saved, shift_labels_2, log_softmax, total_weight, batch, seq)


def llama_for_causal_lm_backward(self, saved, grads, d_loss):
    model_saved, lm_head_saved, shift_labels_2, log_softmax, total_weight, batch, seq = saved

    # backward of: loss = nn.functional.cross_entropy(source, target, ignore_index=ignore_index, reduction=reduc...
    d_log_softmax = aten.nll_loss_backward(d_loss, log_softmax, shift_labels_2, None, 1, -100, total_weight)
    d_logits_2 = aten._log_softmax_backward_data(d_log_softmax, log_softmax, 1, torch.float32)

    # backward of: logits = logits.view(-1, vocab_size)
    d_logits = d_logits_2.reshape(batch, seq, self.vocab_size)

    # backward of: logits = self.lm_head(hidden_states)
    d_hidden_states = linear_backward(self.lm_head, lm_head_saved, grads, d_logits)

    # backward of: return hidden_states[:, logits_to_keep, :]
    d_hidden_states_2 = d_hidden_states.contiguous()

    # backward of: outputs: BaseModelOutputWithPast = self.model(input_ids=input_ids, attention_mask=attention_m...
    llama_model_backward(self.model, model_saved, grads, d_hidden_states_2)


def llama_model_forward(self, input_ids):
    device = input_ids.device
    batch, seq = input_ids.shape[:2]

    # inputs_embeds: torch.Tensor = self.embed_tokens(input_ids)
    inputs_embeds, embed_tokens_saved = embedding_forward(self.embed_tokens, input_ids)

    # position_ids = torch.arange(inputs_embeds.shape[1], device=inputs_embeds.device) + past_seen_...
    position_ids = torch.arange(seq, device=device) + 0

    # position_ids = position_ids.unsqueeze(0)
    position_ids_2 = position_ids.unsqueeze(0)

    # position_ids = position_ids.expand(batch_size, -1)
    position_ids_3 = position_ids_2.expand(batch, -1)

    # first_dummy_value = position_ids[:, :1] - 1 # We just need the diff on this first value to be 1
    first_dummy_value = position_ids_3[:, :1] - 1

    # position_diff = torch.diff(position_ids, prepend=first_dummy_value, dim=-1)
    cat = torch.cat([first_dummy_value, position_ids_3], -1)
    position_diff = cat[:, 1:seq + 1] - cat[:, :seq]

    # packed_sequence_mask = (position_diff != 1).cumsum(-1)
    packed_sequence_mask = (position_diff != 1).cumsum(-1)

    # if not is_tracing(packed_sequence_mask) and (packed_sequence_mask[:, -1] == 0).all():
    expect((packed_sequence_mask[:, -1] == 0).all(), True)

    # position_embeddings = self.rotary_emb(hidden_states, position_ids=position_ids)
    cos, sin = llama_rotary_embedding_forward(self.rotary_emb, position_ids_2)

    # hidden_states = decoder_layer(hidden_states, attention_mask=causal_mask, position_embeddings=...
    hidden_states = inputs_embeds
    layers_saved = []
    for layer in self.layers:
        hidden_states, layer_saved = llama_decoder_layer_forward(layer, hidden_states, cos, sin)
        layers_saved.append((layer, layer_saved))

    # hidden_states = self.norm(hidden_states)
    hidden_states_2, norm_saved = llama_rms_norm_forward(self.norm, hidden_states)
    return hidden_states_2, (embed_tokens_saved, layers_saved, norm_saved)


def llama_model_backward(self, saved, grads, d_hidden_states_2):
    embed_tokens_saved, layers_saved, norm_saved = saved

    # backward of: hidden_states = self.norm(hidden_states)
    d_hidden_states_part, d_hidden_states_part_2 = llama_rms_norm_backward(self.norm, norm_saved, grads,
            d_hidden_states_2)

    d_hidden_states = d_hidden_states_part + d_hidden_states_part_2

    # backward of: hidden_states = decoder_layer(hidden_states, attention_mask=causal_mask, position_embeddings=...
    for layer, layer_saved in reversed(layers_saved):
        d_hidden_states = llama_decoder_layer_backward(layer, layer_saved, grads, d_hidden_states)

    # backward of: inputs_embeds: torch.Tensor = self.embed_tokens(input_ids)
    embedding_backward(self.embed_tokens, embed_tokens_saved, grads, d_hidden_states)


def llama_decoder_layer_forward(self, hidden_states, cos, sin):
    # hidden_states = self.input_layernorm(hidden_states)
    hidden_states_2, input_layernorm_saved = llama_rms_norm_forward(self.input_layernorm, hidden_states)

    # hidden_states, _ = self.self_attn(hidden_states=hidden_states, attention_mask=attention_mask,...
    hidden_states_3, self_attn_saved = llama_attention_forward(self.self_attn, hidden_states_2, cos, sin)

    # hidden_states = residual + hidden_states
    hidden_states_4 = hidden_states + hidden_states_3

    # hidden_states = self.post_attention_layernorm(hidden_states)
    hidden_states_5, post_attention_layernorm_saved = llama_rms_norm_forward(self.post_attention_layernorm,
            hidden_states_4)

    # hidden_states = self.mlp(hidden_states)
    hidden_states_6, mlp_saved = llama_mlp_forward(self.mlp, hidden_states_5)

    # hidden_states = residual + hidden_states
    hidden_states_7 = hidden_states_4 + hidden_states_6
    return hidden_states_7, (input_layernorm_saved, self_attn_saved, post_attention_layernorm_saved, mlp_saved)


def llama_decoder_layer_backward(self, saved, grads, d_hidden_states_7):
    input_layernorm_saved, self_attn_saved, post_attention_layernorm_saved, mlp_saved = saved

    # backward of: hidden_states = self.mlp(hidden_states)
    d_hidden_states_5 = llama_mlp_backward(self.mlp, mlp_saved, grads, d_hidden_states_7)

    # backward of: hidden_states = self.post_attention_layernorm(hidden_states)
    d_hidden_states_4_part, d_hidden_states_4_part_2 = llama_rms_norm_backward(self.post_attention_layernorm,
            post_attention_layernorm_saved, grads, d_hidden_states_5)

    d_hidden_states_4 = d_hidden_states_7 + d_hidden_states_4_part + d_hidden_states_4_part_2

    # backward of: hidden_states, _ = self.self_attn(hidden_states=hidden_states, attention_mask=attention_mask,...
    d_hidden_states_2 = llama_attention_backward(self.self_attn, self_attn_saved, grads, d_hidden_states_4)

    # backward of: hidden_states = self.input_layernorm(hidden_states)
    d_hidden_states_part, d_hidden_states_part_2 = llama_rms_norm_backward(self.input_layernorm, input_layernorm_saved,
            grads, d_hidden_states_2)

    d_hidden_states = d_hidden_states_4 + d_hidden_states_part + d_hidden_states_part_2
    return d_hidden_states


def llama_mlp_forward(self, x):
    # down_proj = self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x))
    gate_proj_output, gate_proj_saved = linear_forward(self.gate_proj, x)
    act_fn_output, act_fn_saved = silu_activation_forward(self.act_fn, gate_proj_output)
    up_proj_output, up_proj_saved = linear_forward(self.up_proj, x)
    down_proj, down_proj_saved = linear_forward(self.down_proj, act_fn_output * up_proj_output)
    return down_proj, (gate_proj_saved, act_fn_output, act_fn_saved, up_proj_output, up_proj_saved, down_proj_saved)


def llama_mlp_backward(self, saved, grads, d_down_proj):
    gate_proj_saved, act_fn_output, act_fn_saved, up_proj_output, up_proj_saved, down_proj_saved = saved

    # backward of: down_proj = self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x))
    grad = linear_backward(self.down_proj, down_proj_saved, grads, d_down_proj)
    d_x_part = linear_backward(self.up_proj, up_proj_saved, grads, grad * act_fn_output)
    d_gate_proj_output = silu_activation_backward(self.act_fn, act_fn_saved, grad * up_proj_output)
    d_x_part_2 = linear_backward(self.gate_proj, gate_proj_saved, grads, d_gate_proj_output)

    d_x = d_x_part + d_x_part_2
    return d_x


def llama_attention_forward(self, hidden_states, cos, sin):
    batch, seq = hidden_states.shape[:2]
    heads = self.num_key_value_groups

    # query_states = self.q_proj(hidden_states).view(hidden_shape).transpose(1, 2)
    q_proj_output, q_proj_saved = linear_forward(self.q_proj, hidden_states)
    query_states = q_proj_output.view(batch, seq, -1, 8).transpose(1, 2)

    # key_states = self.k_proj(hidden_states).view(hidden_shape).transpose(1, 2)
    k_proj_output, k_proj_saved = linear_forward(self.k_proj, hidden_states)
    key_states = k_proj_output.view(batch, seq, -1, 8).transpose(1, 2)

    # value_states = self.v_proj(hidden_states).view(hidden_shape).transpose(1, 2)
    v_proj_output, v_proj_saved = linear_forward(self.v_proj, hidden_states)
    value_states = v_proj_output.view(batch, seq, -1, 8).transpose(1, 2)

    # cos = cos.unsqueeze(unsqueeze_dim)
    cos_2 = cos.unsqueeze(1)

    # sin = sin.unsqueeze(unsqueeze_dim)
    sin_2 = sin.unsqueeze(1)

    # x1 = x[..., : x.shape[-1] // 2]
    x1 = query_states[..., :4]

    # x2 = x[..., x.shape[-1] // 2 :]
    x2 = query_states[..., 4:]

    # return torch.cat((-x2, x1), dim=-1)
    cat = torch.cat([-x2, x1], -1)

    # q_embed = (q * cos) + (rotate_half(q) * sin)
    q_embed = query_states * cos_2 + cat * sin_2

    # x1 = x[..., : x.shape[-1] // 2]
    x1_2 = key_states[..., :4]

    # x2 = x[..., x.shape[-1] // 2 :]
    x2_2 = key_states[..., 4:]

    # return torch.cat((-x2, x1), dim=-1)
    cat_2 = torch.cat([-x2_2, x1_2], -1)

    # k_embed = (k * cos) + (rotate_half(k) * sin)
    k_embed = key_states * cos_2 + cat_2 * sin_2

    # attn_output = torch.nn.functional.scaled_dot_product_attention(query, key, value, attn_mask=a...
    attn_output, logsumexp = aten._scaled_dot_product_flash_attention_for_cpu(q_embed, k_embed, value_states, 0.0, True,
            scale=self.scaling)

    # attn_output = attn_output.transpose(1, 2).contiguous()
    attn_output_2 = attn_output.transpose(1, 2).contiguous()

    # attn_output = attn_output.reshape(*input_shape, -1).contiguous()
    attn_output_3 = attn_output_2.reshape(batch, seq, -1).contiguous()

    # attn_output = self.o_proj(attn_output)
    attn_output_4, o_proj_saved = linear_forward(self.o_proj, attn_output_3)
    return attn_output_4, (q_proj_saved, k_proj_saved, v_proj_saved, value_states, cos_2, sin_2, q_embed, k_embed,
            attn_output, logsumexp, o_proj_saved, batch, seq, heads)


def llama_attention_backward(self, saved, grads, d_attn_output_4):
    (q_proj_saved, k_proj_saved, v_proj_saved, value_states, cos_2, sin_2, q_embed, k_embed, attn_output, logsumexp,
            o_proj_saved, batch, seq, heads) = saved

    # backward of: attn_output = self.o_proj(attn_output)
    d_attn_output_3 = linear_backward(self.o_proj, o_proj_saved, grads, d_attn_output_4)

    # backward of: attn_output = attn_output.reshape(*input_shape, -1).contiguous()
    d_attn_output_2 = d_attn_output_3.reshape(batch, seq, self.num_key_value_groups, 8)

    # backward of: attn_output = attn_output.transpose(1, 2).contiguous()
    d_attn_output = d_attn_output_2.transpose(1, 2)

    # backward of: attn_output = torch.nn.functional.scaled_dot_product_attention(query, key, value, attn_mask=a...
    d_q_embed, d_k_embed, d_value_states = aten._scaled_dot_product_flash_attention_for_cpu_backward(d_attn_output,
            q_embed, k_embed, value_states, attn_output, logsumexp, 0.0, True, scale=self.scaling)

    # backward of: k_embed = (k * cos) + (rotate_half(k) * sin)
    d_cat_2 = d_k_embed * sin_2

    # backward of: return torch.cat((-x2, x1), dim=-1)
    d_x1_2 = d_cat_2[..., 4:8]
    d_x2_2 = -d_cat_2[..., :4]

    # backward of: x2 = x[..., x.shape[-1] // 2 :]
    d_key_states_part = aten.slice_backward(d_x2_2, [batch, 1, seq, 8], 3, 4, 9223372036854775807, 1)

    # backward of: x1 = x[..., : x.shape[-1] // 2]
    d_key_states_part_2 = d_key_states_part + aten.slice_backward(d_x1_2, [batch, 1, seq, 8], 3, 0, 4, 1)

    # backward of: k_embed = (k * cos) + (rotate_half(k) * sin)
    d_key_states = d_key_states_part_2 + d_k_embed * cos_2

    # backward of: q_embed = (q * cos) + (rotate_half(q) * sin)
    d_cat = d_q_embed * sin_2

    # backward of: return torch.cat((-x2, x1), dim=-1)
    d_x1 = d_cat[..., 4:8]
    d_x2 = -d_cat[..., :4]

    # backward of: x2 = x[..., x.shape[-1] // 2 :]
    d_query_states_part = aten.slice_backward(d_x2, [batch, self.num_key_value_groups, seq, 8], 3, 4,
            9223372036854775807, 1)

    # backward of: x1 = x[..., : x.shape[-1] // 2]
    d_query_states_part_2 = aten.slice_backward(d_x1, [batch, self.num_key_value_groups, seq, 8], 3, 0, 4, 1)
    d_query_states_part_3 = d_query_states_part + d_query_states_part_2

    # backward of: q_embed = (q * cos) + (rotate_half(q) * sin)
    d_query_states = d_query_states_part_3 + d_q_embed * cos_2

    # backward of: value_states = self.v_proj(hidden_states).view(hidden_shape).transpose(1, 2)
    d_hidden_states_part = linear_backward(self.v_proj, v_proj_saved, grads,
            d_value_states.transpose(1, 2).reshape(batch, seq, 8))

    # backward of: key_states = self.k_proj(hidden_states).view(hidden_shape).transpose(1, 2)
    d_hidden_states_part_2 = linear_backward(self.k_proj, k_proj_saved, grads,
            d_key_states.transpose(1, 2).reshape(batch, seq, 8))

    # backward of: query_states = self.q_proj(hidden_states).view(hidden_shape).transpose(1, 2)
    d_hidden_states_part_3 = linear_backward(self.q_proj, q_proj_saved, grads,
            d_query_states.transpose(1, 2).reshape(batch, seq, 8 * heads))

    d_hidden_states = d_hidden_states_part + d_hidden_states_part_2 + d_hidden_states_part_3
    return d_hidden_states


def silu_activation_forward(self, input):
    # return nn.functional.silu(input)
    output = aten.silu(input)
    return output, (input,)


def silu_activation_backward(self, saved, d_output):
    (input,) = saved

    # backward of: return nn.functional.silu(input)
    d_input = aten.silu_backward(d_output, input)
    return d_input


def linear_forward(self, input):
    batch, seq = input.shape[:2]
    input_2d = input.reshape(seq * batch, self.in_features)
    output = (input_2d @ self.weight.t()).reshape(batch, seq, self.out_features)
    return output, (input_2d, batch, seq)


def linear_backward(self, saved, grads, d_output):
    input_2d, batch, seq = saved
    grad = d_output.reshape(seq * batch, self.out_features)
    d_input_part = matmul_like(input_2d, grad, self.weight).reshape(batch, seq, self.in_features)
    accumulate(grads, self.weight, matmul_like(self.weight.t(), input_2d.t(), grad).t())
    return d_input_part


def llama_rms_norm_forward(self, hidden_states):
    batch, seq, hidden_states_size_2 = hidden_states.shape[:3]

    # variance = hidden_states.pow(2).mean(-1, keepdim=True)
    variance = (hidden_states ** 2).mean(-1, keepdim=True)

    # hidden_states = hidden_states * torch.rsqrt(variance + self.variance_epsilon)
    rsqrt = (variance + self.variance_epsilon).rsqrt()
    hidden_states_2 = hidden_states * rsqrt

    # return self.weight * hidden_states.to(input_dtype)
    output = self.weight * hidden_states_2
    return output, (hidden_states, rsqrt, hidden_states_2, hidden_states_size_2, batch, seq)


def llama_rms_norm_backward(self, saved, grads, d_output):
    hidden_states, rsqrt, hidden_states_2, hidden_states_size_2, batch, seq = saved

    # backward of: return self.weight * hidden_states.to(input_dtype)
    d_hidden_states_2 = d_output * self.weight
    accumulate(grads, self.weight, (d_output * hidden_states_2).sum_to_size(hidden_states_size_2))

    # backward of: hidden_states = hidden_states * torch.rsqrt(variance + self.variance_epsilon)
    d_hidden_states_part = d_hidden_states_2 * rsqrt
    d_variance = (d_hidden_states_2 * hidden_states).sum_to_size(batch, seq, 1) * -0.5 * rsqrt ** 3

    # backward of: variance = hidden_states.pow(2).mean(-1, keepdim=True)
    grad = d_variance.expand(batch, seq, hidden_states_size_2) / hidden_states_size_2
    d_hidden_states_part_2 = grad * (hidden_states ** 1.0 * 2.0)
    return d_hidden_states_part, d_hidden_states_part_2


def llama_rotary_embedding_forward(self, position_ids):
    # freqs = position_ids[..., None].float() * self.inv_freq.to(device=x.device, dtype=torch.float)
    freqs = position_ids.unsqueeze(2).float() * self.inv_freq

    # emb = torch.cat((freqs, freqs), dim=-1)
    emb = torch.cat([freqs, freqs], -1)

    # cos = emb.cos() * self.attention_scaling
    cos = emb.cos() * 1.0

    # sin = emb.sin() * self.attention_scaling
    sin = emb.sin() * 1.0
    return cos, sin


def embedding_forward(self, input):
    output = aten.embedding(self.weight, input)
    return output, (input,)


def embedding_backward(self, saved, grads, d_output):
    (input,) = saved
    d_weight_part = aten.embedding_dense_backward(d_output, input, self.num_embeddings, -1, False)
    accumulate(grads, self.weight, d_weight_part)


def fits(self, tokens):
    if not (
        len(list(self.modules())) == 34
        and sum(each.requires_grad for each in self.parameters()) == 21
        and has_rank(self.model.model.embed_tokens.weight, 2)
        and has_rank(tokens, 2)
        and type(self.model.model.layers[0].self_attn.config.num_attention_heads) is int
    ):
        return False
    vocab = self.model.model.embed_tokens.weight.shape[0]
    batch, seq = tokens.shape
    heads = self.model.model.layers[0].self_attn.config.num_attention_heads
    return (
        matches(tokens, torch.int64, (batch, seq))
        and batch >= 1
        and min(vocab, seq, heads) >= 2
        and settings(self, 'LlamaForCausalLM', 'config.return_dict config.vocab_size loss_type') == {(True, vocab,
                'ForCausalLM')}
        and settings(self, 'LlamaModel',
                'config.output_hidden_states config.return_dict config.num_hidden_layers config.use_cache config._output_attentions config._attn_implementation_internal gradient_checkpointing') == {(False,
                True, 2, False, False, 'sdpa', False)}
        and settings(self, 'Embedding',
                'weight padding_idx max_norm norm_type scale_grad_by_freq sparse') == {((torch.float32, vocab,
                8 * heads), None, None, 2.0, False, False)}
        and settings(self, 'LlamaAttention',
                'training config._attn_implementation_internal head_dim num_key_value_groups scaling attention_dropout is_causal') == {(True,
                'sdpa', 8, heads, 0.3535533905932738, 0.0, True)}
        and settings(self, 'Linear', 'weight bias') == {((torch.float32, 8 * heads, 8 * heads), None),
                ((torch.float32, 8, 8 * heads), None), ((torch.float32, 20 * heads, 8 * heads), None),
                ((torch.float32, 8 * heads, 20 * heads), None), ((torch.float32, vocab, 8 * heads), None)}
        and settings(self, 'LlamaRMSNorm', 'weight variance_epsilon') == {((torch.float32, 8 * heads), 1e-06)}
        and settings(self, 'LlamaRotaryEmbedding',
                'inv_freq original_inv_freq rope_type attention_scaling') == {((torch.float32, 4), (torch.float32, 4),
                'default', 1.0)}
    )


def has_rank(tensor, rank):
    return isinstance(tensor, torch.Tensor) and tensor.dim() == rank


def matches(tensor, dtype, shape):
    return isinstance(tensor, torch.Tensor) and tensor.dtype == dtype and tensor.shape == shape


def matmul_like(factor, left, right):
    """`left @ right` as autograd computes it for the gradient of `factor`: column-major if that is."""
    if factor.stride() == (1, factor.shape[0]):
        return (right.t() @ left.t()).t()
    return left @ right


def settings(module, kind, names):
    """What these attributes are in the parts of one class."""

    def described(value):
        if isinstance(value, torch.Tensor):
            return value.dtype, *value.shape
        return tuple(map(described, value)) if isinstance(value, list | tuple) else getattr(value, "__name__", value)

    parts = [part for part in module.modules() if type(part).__name__ == kind]
    paths = [name.split(".") for name in names.split()]
    return {tuple(described(functools.reduce(getattr, path, part)) for path in paths) for part in parts}


def accumulate(grads, parameter, term):
    grads[parameter] = grads[parameter] + term if parameter in grads else term


def collected(module, grads):
    trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
    return [grads[parameter] if parameter in grads else torch.zeros_like(parameter) for parameter in trained]


def expect(tensor, value):
    """The reference reads this tensor into Python, and goes on as it does for this value."""
    found = tensor.tolist() if isinstance(value, list) else type(value)(tensor)
    if found != value:
        raise NotImplementedError(f"this scaffold was traced for {value}, and these inputs give {found}")
