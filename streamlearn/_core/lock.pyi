class LockState:
    users: int
    is_changing: bool
