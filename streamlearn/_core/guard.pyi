class Gate:
    users: int
    is_changing: bool
