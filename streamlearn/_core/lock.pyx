"""What a call that never lets go of the GIL must know of a model's `ReadWriteLock`."""


cdef class LockState:
    """Such a call may read unless `is_changing`, and may write if there are no `users`."""
