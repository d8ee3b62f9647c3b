"""One time step of a Hamiltonian that is a supremum over two controls."""
