"""Small dense linear algebra on packs: eight matrices at a time."""

from popdesign.runtime.jit import inlined, step
from popdesign.runtime.packs import Pack, Packs, splat, sqrt


@inlined
def dot(a: Packs, b: Packs) -> Pack:
    total = splat(0.0)
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@inlined
def multiply(matrix: Packs, vector: Packs, product: Packs) -> None:
    for i in range(len(product)):
        product[i] = dot(matrix[i], vector)


@inlined
def add_outer(matrix: Packs, vector: Packs, weight: Pack) -> None:
    """To the lower triangle only."""
    for i in range(len(vector)):
        weighted = weight * vector[i]
        for j in range(i + 1):
            matrix[i, j] += weighted * vector[j]


@inlined
def clear(matrix: Packs) -> None:
    for i in range(matrix.shape[0]):
        for j in range(matrix.shape[1]):
            matrix[i, j] = 0.0


@step
def factorise(matrix: Packs, root: Packs, inverse_root: Packs) -> None:
    """The lower Cholesky factor of a lower triangle, and its inverse. NaN if indefinite."""
    for i in range(len(matrix)):
        for j in range(i):
            root[i, j] = (matrix[i, j] - dot(root[i, :j], root[j])) * inverse_root[j, j]
            root[j, i] = inverse_root[j, i] = 0.0
        root[i, i] = sqrt(matrix[i, i] - dot(root[i, :i], root[i]))
        inverse_root[i, i] = scale = 1.0 / root[i, i]
        for j in range(i):
            total = splat(0.0)
            for k in range(j, i):
                total -= root[i, k] * inverse_root[k, j]
            inverse_root[i, j] = total * scale


@step
def invert(matrix: Packs, inverse: Packs, inverse_root: Packs) -> None:
    """Of a positive definite matrix, given its lower triangle."""
    factorise(matrix, inverse, inverse_root)
    for i in range(len(matrix)):
        for j in range(i + 1):
            total = splat(0.0)
            for k in range(i, len(matrix)):
                total += inverse_root[k, i] * inverse_root[k, j]
            inverse[i, j] = inverse[j, i] = total
