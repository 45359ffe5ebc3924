"""The observers that each watched launch gets, in the order in which they are asked."""

from takeback.supervision.tracer.observer import Observer
from takeback.supervision.tracer.outside_files import OutsideFiles
from takeback.supervision.tracer.outward_observer import OutwardObserver
from takeback.supervision.tracer.spans.file_spans import FileSpans
from takeback.supervision.tracer.store_guard import StoreGuard
from takeback.supervision.tracer.untraceable import UntraceableObserver

OBSERVERS: list[type[Observer]] = [StoreGuard, OutsideFiles, FileSpans, OutwardObserver, UntraceableObserver]
