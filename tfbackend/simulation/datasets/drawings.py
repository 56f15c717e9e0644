"""Draws the images of the synthetic datasets. A point is a complex number, with y downwards."""

from collections.abc import Callable

import numpy as np

# For each point, its layers from back to front: where each lies, and its red, green and blue.
Layers = list[tuple[np.ndarray | bool, tuple[int, int, int]]]


def digits(slant: float, pen_radius: float) -> np.ndarray:
    """The digits 0 to 9 on 28 by 28 pixels, from 0 for ink to 1 for paper."""
    strokes = [
        _arc(0, 5, 8, 0, 360),
        [-3 - 5j, -8j, 8j],
        [*_arc(-4j, 4.5, 4, 180, 400), -5 + 8j, 5 + 8j],
        [*_arc(-4j, 4, 4, 210, 450), *_arc(4j, 5, 4, 270, 510)],
        [3 + 8j, 3 - 8j, -6 + 3j, 6 + 3j],
        [5 - 8j, -3 - 8j, *_arc(3j, 5, 5, 225, 510)],
        [*_arc(3 + 3j, 7.5, 11, 270, 180), *_arc(3.5j, 4.5, 4.5, 180, 540)],
        [-5 - 8j, 5 - 8j, -2 + 8j],
        [*_arc(-4j, 4, 4, 90, 450), *_arc(4j, 5, 4, 270, 630)],
        [*_arc(-3.5j, 4.5, 4.5, 0, 360), 2 + 8j],
    ]
    points = _grid(28)
    points += slant * points.imag
    distances = np.stack([_distance(points, np.array(stroke)) for stroke in strokes])
    return np.clip(distances - pen_radius + 0.5, 0, 1).astype(np.float32)


def picture(painter: Callable[[np.ndarray], Layers], random: np.random.RandomState) -> np.ndarray:
    """A 32 by 32 colour image of what `painter` paints, somewhat moved, scaled and grainy."""
    points = (_grid(32) + complex(*random.uniform(-2, 2, 2))) * random.uniform(0.9, 1.1)
    image = np.zeros((32, 32, 3))
    for covered, colour in painter(points):
        image[covered] = colour
    return np.clip(image + random.normal(0, 6, image.shape), 0, 255).astype(np.uint8)


def apple(z: np.ndarray) -> Layers:
    stalk = (abs(z.real) < 1) & (abs(z.imag + 10) < 3)
    return [(True, (250, 250, 245)), (stalk, (90, 60, 20)), (abs(z - 2j) < 11, (205, 25, 5))]


def mushroom(z: np.ndarray) -> Layers:
    stem = (abs(z.real) < 3) & (abs(z.imag - 6) < 7)
    cap = (abs(z) < 12) & (z.imag < 0)
    return [(True, (30, 75, 30)), (stem, (235, 225, 200)), (cap, (150, 95, 50))]


def tiger(z: np.ndarray) -> Layers:
    legs = (abs(abs(z.real + 2) - 7) < 2) & (abs(z.imag - 7) < 6)
    coat = (np.hypot((z.real + 2) / 11, z.imag / 6) < 1) | (abs(z - 9 + 5j) < 5) | legs
    return [(True, (130, 150, 70)), (coat, (240, 135, 20)), (coat & (z.real % 5 < 1.5), (5, 5, 5))]


def sea(z: np.ndarray) -> Layers:
    crests = (z.imag > 0) & ((z.imag + np.sin(z.real / 2)) % 6 < 1)
    return [(True, (170, 210, 250)), (z.imag > -3, (10, 70, 150)), (crests, (220, 235, 245))]


def _grid(side: int) -> np.ndarray:
    steps = np.arange(side) - (side - 1) / 2
    return steps + 1j * steps[:, np.newaxis]


def _arc(centre: complex, x_radius: float, y_radius: float, start: int, end: int) -> list[complex]:
    """Points on an ellipse. The angles are in degrees, clockwise from the right."""
    angles = np.radians(np.linspace(start, end, 16))
    return list(centre + x_radius * np.cos(angles) + 1j * y_radius * np.sin(angles))


def _distance(points: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """How far each point is from the line through the corners."""
    offsets, edges = points[..., np.newaxis] - corners[:-1], np.diff(corners)
    along = (offsets * edges.conj()).real / np.maximum(abs(edges) ** 2, 1e-9)
    return abs(offsets - np.clip(along, 0, 1) * edges).min(axis=-1)
