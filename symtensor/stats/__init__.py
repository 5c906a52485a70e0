"""Probability distributions, with the names, parameters and edge values of `scipy.stats`."""

from symtensor.namespace import publish
from symtensor.stats import continuous, discrete, multivariate

norm = continuous.norm()
t = continuous.t()
laplace = continuous.laplace()
logistic = continuous.logistic()
cauchy = continuous.cauchy()
lognorm = continuous.lognorm()
expon = continuous.expon()
gamma = continuous.gamma()
invgamma = continuous.invgamma()
beta = continuous.beta()
weibull_min = continuous.weibull_min()
genextreme = continuous.genextreme()
bernoulli = discrete.bernoulli()
binom = discrete.binom()
poisson = discrete.poisson()
nbinom = discrete.nbinom()
multivariate_normal = multivariate.multivariate_normal()
dirichlet = multivariate.dirichlet()
multinomial = multivariate.multinomial()

publish(globals())
