"""The observers that each watched launch gets, in the order in which they are asked."""

from takeback.supervision.tracer.observer import Observer

OBSERVERS: list[type[Observer]] = []
