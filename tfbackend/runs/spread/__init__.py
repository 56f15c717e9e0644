"""How an evaluation's metrics vary across clients, and the files in which a run keeps that."""
