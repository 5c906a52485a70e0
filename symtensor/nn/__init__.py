"""Layers, losses and metrics, as functions of expressions."""

from symtensor.namespace import publish
from symtensor.nn.activations import (
    concat_elu as concat_elu,
    concat_relu as concat_relu,
    elu as elu,
    gelu as gelu,
    hardsigmoid as hardsigmoid,
    hardtanh as hardtanh,
    leaky_relu as leaky_relu,
    logsigmoid as logsigmoid,
    mish as mish,
    prelu as prelu,
    relu as relu,
    relu6 as relu6,
    selu as selu,
    silu as silu,
    softsign as softsign,
    tanhshrink as tanhshrink,
)
from symtensor.nn.classification import (
    accuracy as accuracy,
    binary_error as binary_error,
    confusion_matrix as confusion_matrix,
    cross_entropy as cross_entropy,
    nll_loss as nll_loss,
    topk_error as topk_error,
)
from symtensor.nn.convolutions import (
    conv as conv,
    conv_transpose as conv_transpose,
    fold as fold,
    unfold as unfold,
)
from symtensor.nn.dense import embedding as embedding, linear as linear, one_hot as one_hot
from symtensor.nn.dropping import dropout as dropout
from symtensor.nn.losses import (
    binary_cross_entropy as binary_cross_entropy,
    binary_cross_entropy_with_logits as binary_cross_entropy_with_logits,
    epsilon_insensitive_loss as epsilon_insensitive_loss,
    huber_loss as huber_loss,
    kl_div as kl_div,
    l1_loss as l1_loss,
    mse_loss as mse_loss,
)
from symtensor.nn.normalising import (
    batch_norm as batch_norm,
    group_norm as group_norm,
    instance_norm as instance_norm,
    layer_norm as layer_norm,
    mean_subtraction as mean_subtraction,
    standardize as standardize,
)
from symtensor.nn.packing import (
    pack_padded_sequence as pack_padded_sequence,
    pad_packed_sequence as pad_packed_sequence,
)
from symtensor.nn.pooling import (
    adaptive_avg_pool as adaptive_avg_pool,
    avg_pool as avg_pool,
    max_pool as max_pool,
    sum_pool as sum_pool,
    unpool as unpool,
)
from symtensor.nn.ranking import keep_topk as keep_topk, topk as topk
from symtensor.nn.recurrent import gru as gru, lstm as lstm, rnn as rnn
from symtensor.nn.sampled_convolutions import (
    adaptive_separable_conv as adaptive_separable_conv,
    deform_conv as deform_conv,
)
from symtensor.nn.scaling import (
    normalize as normalize,
    spectral_norm as spectral_norm,
    weight_norm as weight_norm,
)
from symtensor.nn.shaping import (
    clip_grad_norm as clip_grad_norm,
    clip_grad_value as clip_grad_value,
    topk_grad as topk_grad,
    vat_noise as vat_noise,
)

publish(globals())
