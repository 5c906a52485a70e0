"""Support code that emitted CPU kernels import. It depends on nothing else in symtensor."""
