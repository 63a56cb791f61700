// Finds a page. A pool that is too large for one allocation has parts.

Address page_in_pool(Address parts[4], uint pages_in_part, uint page, uint page_bytes) {
    uint part = uint(page >= pages_in_part) + uint(page >= 2 * pages_in_part) + uint(page >= 3 * pages_in_part);
    Address pool = part == 0 ? parts[0] : part == 1 ? parts[1] : part == 2 ? parts[2] : parts[3];
    return pool + Address(page - part * pages_in_part) * page_bytes;
}
