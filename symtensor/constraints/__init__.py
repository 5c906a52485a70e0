"""Starting values with constraints, for `st.fit` and `st.posterior`."""

from symtensor.constraints.starts import (
    between as between,
    ordered as ordered,
    positive as positive,
    positive_definite as positive_definite,
    simplex as simplex,
    stationary as stationary,
)
from symtensor.namespace import publish

publish(globals())
