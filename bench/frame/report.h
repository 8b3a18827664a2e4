/* A command's results: rows of JSON, printed as a table, JSON or CSV. */
#ifndef ANVIL_BENCH_REPORT_H
#define ANVIL_BENCH_REPORT_H

#include "frame/options.h"

#include <jansson.h>
#include <stdbool.h>
#include <stdio.h>

struct column {
    const char *key;
    const char *heading; /* NULL keeps it out of the table */
    int decimals;        /* of a real number in the table */
    bool size;           /* the table shows 1048576 as 1M */
    bool modelled;       /* comes from the stopwatch, and is labelled so under the simulator */
};

#define COLUMN_BYTES    {"bytes", "size", .size = true}
#define COLUMN_GB_PER_S {"gb_per_s", "GB/s", .decimals = 1, .modelled = true}
#define COLUMN_VERIFIED {.key = "verified", .heading = "verified"}

struct report {
    enum format format;
    const struct column *columns; /* ends with {0} */
    json_t *document;             /* a command may add members of its own */
    json_t *rows, *notes;         /* both belong to the document */

    /* Draws the table where one line for each row will not do. */
    void (*draw)(const struct report *report, FILE *out);
};

__attribute__((format(printf, 3, 4))) struct report
report_begin(enum format format, const struct column *columns, const char *title, ...);

/*
 * Adds a row, written as for json_pack, and returns it for the caller to add to. It may lack any
 * column; a column that every row lacks is left out of the table.
 */
json_t *report_row(struct report *report, const char *pack, ...);

/* A sentence to go below the table. */
__attribute__((format(printf, 2, 3))) void report_note(struct report *report, const char *format,
                                                       ...);

/* Prints and frees it. Returns the exit status: EXIT_BAD_DATA if a row's "verified" is false. */
int report_end(struct report *report);

/* For `draw`: a cell's text, as a JSON string that the caller owns. */
json_t *table_cell(const struct column *column, const json_t *value);

/* For `draw`: aligns an array of arrays of strings. Bit n of `left` aligns column n to the left. */
void print_grid(FILE *out, const json_t *grid, unsigned long long left);

#endif
