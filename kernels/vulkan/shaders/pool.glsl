// Finds a page. A pool that is too large for one allocation has parts.

Address page_in_pool(uint page, uint page_bytes) {
    uint part = page / args.pages_in_part;
    Address pool = part == 0 ? args.pool[0] : part == 1 ? args.pool[1] : part == 2 ? args.pool[2] : args.pool[3];
    return pool + Address(page - part * args.pages_in_part) * page_bytes;
}
