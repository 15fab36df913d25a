"""HiKER-SGG."""
