"""Polynomial of the approximations in transcendental.py, lowest power first.

Each is a minimax fit of the formula and interval given beside its field, by Remez exchange in
mpmath at 50 digits on 700 Chebyshev points. The error is weighted to be relative to the function
that is finally computed. Each of the first four coefficients was rounded to the dtype before the
rest were fitted again. Every fit is within 0.25 ulp.
"""

from typing import NamedTuple

Polynomial = tuple[float, ...]

ERF_SPLIT = 0.875

# Parts that sum to pi / 2. All but the last have 33 bits, so up to this angle their products with
# the number of quarter turns are exact.
SHORT_HALF_PI = (
    1.5707963267341256,
    6.077100506303966e-11,
    2.0222662487111665e-21,
    8.4784276603689e-32,
)
SHORT_LARGEST_ANGLE = 2.0**20


class Coefficients(NamedTuple):
    """The constants for one dtype. Below, P and Q are the polynomials and z is r * r."""

    # expm1(r) = r + z P(r), for |r| <= 1.001 ln(2) / 2.
    expm1: Polynomial
    # The same, for |r| <= 1.01 ln(2) / 32.
    narrow_expm1: Polynomial
    # tanh(r) = r + r z P(z), for |r| <= 1.001 ln(2) / 4.
    tanh: Polynomial
    # 2 atanh(r) = 2 r + r z P(z), for |r| <= 0.2.
    log: Polynomial
    # sin(r) = r + r z P(z) and cos(r) = 1 + z Q(z), for |r| <= 1.01 pi / 4.
    sin: Polynomial
    cos: Polynomial
    # erf(r) = r + r P(z), for |r| <= ERF_SPLIT.
    erf: Polynomial
    # log(erfc(r)) = P(r - ERF_SPLIT), from there to erf_saturation, where erf rounds to 1.
    log_erfc: Polynomial
    erf_saturation: float
    # What rounding ln(2) to the dtype leaves over.
    ln2_rest: float
    # Two parts that sum to ln(2). The first has an exact product with any exponent of the dtype.
    short_ln2: Polynomial
    # Three parts that sum to pi / 2, and the angle up to which they reduce it accurately.
    half_pi: Polynomial
    largest_angle: float


SINGLE = Coefficients(
    expm1=(
        0.49999997,
        0.16666539,
        0.041667745,
        0.008367069,
        0.0013839043,
    ),
    narrow_expm1=(0.5000165, 0.16666459),
    tanh=(
        -0.33333322,
        0.13331142,
        -0.052715294,
    ),
    log=(
        0.6666695,
        0.39957678,
        0.3036375,
    ),
    sin=(
        -0.16666654,
        0.008332106,
        -0.00019507883,
    ),
    cos=(
        -0.5,
        0.041666646,
        -0.0013887298,
        2.4430085e-05,
    ),
    erf=(
        0.12837915,
        -0.37612504,
        0.11281922,
        -0.026770486,
        0.004998928,
        -0.0006020489,
    ),
    log_erfc=(
        -1.5328244,
        -2.4302227,
        -0.8265084,
        -0.047014847,
        0.011491942,
        -0.0022461591,
        0.00025374265,
    ),
    erf_saturation=4.0,
    ln2_rest=-1.9046542e-09,
    short_ln2=(0.693145751953125, 1.4286068e-06),
    half_pi=(
        1.5707963,
        7.5497894e-08,
        5.390303e-15,
    ),
    largest_angle=2.0**16,
)

DOUBLE = Coefficients(
    expm1=(
        0.5000000000000006,
        0.16666666666666616,
        0.04166666666657231,
        0.008333333333364943,
        0.0013888888933017128,
        0.0001984126978854108,
        2.4801503538585487e-05,
        2.7557331896749524e-06,
        2.7626716503415566e-07,
        2.5081498676197507e-08,
    ),
    narrow_expm1=(
        0.4999999999999958,
        0.16666666664326593,
        0.04166666669452113,
        0.00833347470866546,
        0.0013888584461230669,
    ),
    tanh=(
        -0.33333333333332477,
        0.13333333332779077,
        -0.053968252773858146,
        0.021869370104405508,
        -0.00885728830392304,
        0.0034445849620080423,
    ),
    log=(
        0.6666666666667271,
        0.399999999961601,
        0.2857142939557195,
        0.22222138478613185,
        0.18186357004987003,
        0.15250169940656091,
        0.15368335360636412,
    ),
    sin=(
        -0.16666666666666627,
        0.008333333333321067,
        -0.00019841269828696172,
        2.755731329773698e-06,
        -2.5050695327759716e-08,
        1.5893103952809268e-10,
    ),
    cos=(
        -0.5,
        0.04166666666666658,
        -0.001388888888887097,
        2.4801587287527974e-05,
        -2.755731379157584e-07,
        2.0875647492347475e-09,
        -1.135574416660712e-11,
    ),
    erf=(
        0.12837916709551256,
        -0.37612638903183077,
        0.11283791670918115,
        -0.02686617063746883,
        0.005223977544743002,
        -0.0008548322075238494,
        0.00012055143687045789,
        -1.4920985918952825e-05,
        1.6387827916695938e-06,
        -1.5621877903546662e-07,
        1.0463281755421656e-08,
    ),
    log_erfc=(
        -1.5328244365985517,
        -2.4302197229548104,
        -0.8265416933356097,
        -0.04689605451961416,
        0.011323339210312453,
        -0.0021439945100861766,
        0.00020077370644012237,
        5.9320593088385825e-05,
        -3.944475724129506e-05,
        1.2270150326327896e-05,
        -2.1583166921637634e-06,
        -3.7670056519032876e-08,
        1.7548567618400473e-07,
        -6.736657770397063e-08,
        1.520949317854448e-08,
        -2.2016046892523796e-09,
        1.8988277983204017e-10,
        -7.44974374770363e-12,
    ),
    erf_saturation=6.0,
    ln2_rest=2.3190468138462996e-17,
    short_ln2=(0.6931471805601177, -1.7239444525614835e-13),
    half_pi=(
        1.5707963267948966,
        6.123233995736765e-17,
        1.082856673921914e-32,
    ),
    largest_angle=2.0**36,
)
