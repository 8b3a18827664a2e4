#include "frame/report.h"

#include "frame/must.h"
#include "frame/progress.h"

#include <anvil/sim.h>

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_GRID_COLUMNS = MAX_GPUS + 1,
    SIGNIFICANT_DIGITS = 6,
};

struct report report_begin(enum format format, const struct column *columns, const char *title, ...)
{
    struct report report = {format, columns, .rows = json_array(), .notes = json_array()};
    json_t *modelled = json_array();
    va_list arguments;

    for (const struct column *column = columns; column->key; column++)
        if (column->modelled && anvil_sim_present())
            json_array_append_new(modelled, json_string(column->key));

    va_start(arguments, title);
    report.document = json_pack("{so sb so so so}", "title", json_vsprintf(title, arguments),
                                "simulated", anvil_sim_present(), "modelled", modelled, "results",
                                report.rows, "notes", report.notes);
    va_end(arguments);
    if (!report.document)
        die("cannot start the report");
    if (json_array_size(modelled))
        report_note(&report, "Modelled figures come from the simulator's clock, not from a GPU.");
    return report;
}

json_t *report_row(struct report *report, const char *pack, ...)
{
    json_error_t error = {0};
    va_list arguments;

    va_start(arguments, pack);
    json_t *row = json_vpack_ex(&error, 0, pack, arguments);
    va_end(arguments);
    if (json_array_append_new(report->rows, row) != 0)
        die("cannot record a result: %s", error.text);
    return row;
}

void report_note(struct report *report, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    json_array_append_new(report->notes, json_vsprintf(format, arguments));
    va_end(arguments);
}

/* ---- Cells ---- */

static json_t *scalar_text(const json_t *value)
{
    if (json_is_string(value))
        return json_string(json_string_value(value));
    if (json_is_integer(value))
        return json_sprintf("%" JSON_INTEGER_FORMAT, json_integer_value(value));
    if (json_is_real(value))
        return json_sprintf("%.*g", SIGNIFICANT_DIGITS, json_real_value(value));
    if (json_is_boolean(value))
        return json_string(json_is_true(value) ? "true" : "false");
    return json_string(json_is_null(value) ? "?" : "");
}

static json_t *plain_text(const json_t *value, const char *separator)
{
    if (!json_is_array(value))
        return scalar_text(value);

    json_t *text = json_string("");
    for (size_t i = 0; i < json_array_size(value); i++) {
        json_t *item = scalar_text(json_array_get(value, i));
        json_t *longer = json_sprintf("%s%s%s", json_string_value(text), i ? separator : "",
                                      json_string_value(item));
        json_decref(item);
        json_decref(text);
        text = longer;
    }
    return text;
}

json_t *table_cell(const struct column *column, const json_t *value)
{
    if (!value || json_is_null(value))
        return json_string("-");
    if (json_is_boolean(value))
        return json_string(json_is_true(value) ? "yes" : "NO");
    if (json_is_real(value))
        return json_sprintf("%.*f", column->decimals, json_real_value(value));
    if (column->size && json_is_integer(value))
        return json_string(size_text((size_t)json_integer_value(value)).text);
    return plain_text(value, ",");
}

/* ---- Tables ---- */

void print_grid(FILE *out, const json_t *grid, unsigned long long left)
{
    int widths[MAX_GRID_COLUMNS] = {0};
    json_t *line, *cell;
    size_t y, x;

    json_array_foreach(grid, y, line) {
        json_array_foreach(line, x, cell) {
            if (x < MAX_GRID_COLUMNS && (int)json_string_length(cell) > widths[x])
                widths[x] = (int)json_string_length(cell);
        }
    }
    json_array_foreach(grid, y, line) {
        json_array_foreach(line, x, cell) {
            int width = x < MAX_GRID_COLUMNS ? widths[x] : 0;

            if (x < 64 && left >> x & 1)
                width = x + 1 < json_array_size(line) ? -width : 0;
            fprintf(out, "%s%*s", x ? "  " : "", width, json_string_value(cell));
        }
        fputc('\n', out);
    }
}

static const json_t *first_value(const json_t *rows, const char *key)
{
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *value = json_object_get(json_array_get(rows, i), key);

        if (value)
            return value;
    }
    return NULL;
}

static void draw_rows(const struct report *report, FILE *out)
{
    json_t *grid = json_array();
    unsigned long long left = 0;
    unsigned shown = 0;

    for (size_t y = 0; y <= json_array_size(report->rows); y++)
        json_array_append_new(grid, json_array());

    for (const struct column *column = report->columns; column->key; column++) {
        const json_t *sample = first_value(report->rows, column->key);
        const char *label = column->modelled && anvil_sim_present() ? " (modelled)" : "";

        if (!column->heading || !sample)
            continue;
        left |= (unsigned long long)json_is_string(sample) << shown++;
        json_array_append_new(json_array_get(grid, 0),
                              json_sprintf("%s%s", column->heading, label));
        for (size_t y = 0; y < json_array_size(report->rows); y++) {
            const json_t *value = json_object_get(json_array_get(report->rows, y), column->key);

            json_array_append_new(json_array_get(grid, y + 1), table_cell(column, value));
        }
    }
    print_grid(out, grid, left);
    json_decref(grid);
}

static void print_notes(const struct report *report, FILE *out, const char *before)
{
    for (size_t i = 0; i < json_array_size(report->notes); i++)
        fprintf(out, "%s%s\n", i ? "" : before,
                json_string_value(json_array_get(report->notes, i)));
}

static void print_table(const struct report *report, FILE *out)
{
    fprintf(out, "%s\n\n", json_string_value(json_object_get(report->document, "title")));
    (report->draw ? report->draw : draw_rows)(report, out);
    print_notes(report, out, "\n");
}

/* ---- CSV, as in RFC 4180 ---- */

static void print_field(FILE *out, const json_t *value, char after)
{
    json_t *field = plain_text(value, " ");
    const char *text = json_string_value(field);
    const char *quote = strpbrk(text, ",\"\r\n") ? "\"" : "";

    fputs(quote, out);
    for (; *text; text++) {
        if (*text == '"')
            fputc('"', out);
        fputc(*text, out);
    }
    fprintf(out, "%s%c", quote, after);
    json_decref(field);
}

static void print_csv(const struct report *report, FILE *out)
{
    for (const struct column *column = report->columns; column->key; column++)
        fprintf(out, "%s,", column->key);
    fputs("simulated,modelled\n", out);

    for (size_t y = 0; y < json_array_size(report->rows); y++) {
        for (const struct column *column = report->columns; column->key; column++)
            print_field(out, json_object_get(json_array_get(report->rows, y), column->key), ',');
        print_field(out, json_object_get(report->document, "simulated"), ',');
        print_field(out, json_object_get(report->document, "modelled"), '\n');
    }
}

int report_end(struct report *report)
{
    int status = EXIT_SUCCESS;

    progress_end();
    switch (report->format) {
    case FORMAT_TABLE:
        print_table(report, stdout);
        break;
    case FORMAT_JSON:
        json_dumpf(report->document, stdout,
                   JSON_INDENT(2) | JSON_REAL_PRECISION(SIGNIFICANT_DIGITS));
        putchar('\n');
        break;
    case FORMAT_CSV:
        print_csv(report, stdout);
        fflush(stdout);
        print_notes(report, stderr, ""); /* some qualify the figures */
        break;
    }
    if (fflush(stdout) != 0 || ferror(stdout))
        die("cannot print the results: %s", strerror(errno));

    for (size_t i = 0; i < json_array_size(report->rows); i++)
        if (json_is_false(json_object_get(json_array_get(report->rows, i), "verified")))
            status = EXIT_BAD_DATA;
    json_decref(report->document);
    return status;
}
