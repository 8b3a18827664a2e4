#include "route/calibration.h"

#include "frame/must.h"

#define FIELD(member, bytes) {#member, offsetof(struct anvil_costs, member), bytes}

static const struct field {
    const char *name;
    size_t offset;
    bool is_bytes; /* a size_t; else a double */
} fields[] = {
    FIELD(link_gb_per_s, false),
    FIELD(copy_ns, false),
    FIELD(packet_ns, false),
    FIELD(queue_ns, false),
    FIELD(broadcast.one_engine_bytes, true),
    FIELD(broadcast.two_destinations_bytes, true),
    FIELD(allgather.one_engine_bytes, true),
    FIELD(allgather.two_destinations_bytes, true),
    FIELD(alltoall.one_engine_bytes, true),
};

static const struct field *const fields_end = fields + sizeof fields / sizeof *fields;

json_t *costs_to_json(const struct anvil_costs *costs)
{
    json_t *object = json_object();

    for (const struct field *field = fields; field < fields_end; field++) {
        const void *value = (const char *)costs + field->offset;

        json_object_set_new(object, field->name,
                            field->is_bytes ? json_integer((json_int_t) * (const size_t *)value)
                                            : json_real(*(const double *)value));
    }
    return object;
}

/* Returns the first field that the object lacks or has wrong, or NULL. */
static const struct field *read_fields(const json_t *object, struct anvil_costs *costs)
{
    for (const struct field *field = fields; field < fields_end; field++) {
        const json_t *given = json_object_get(object, field->name);
        void *value = (char *)costs + field->offset;

        if (!(field->is_bytes ? json_is_integer(given) : json_is_number(given)) ||
            json_number_value(given) < 0)
            return field;
        if (field->is_bytes)
            *(size_t *)value = (size_t)json_integer_value(given);
        else
            *(double *)value = json_number_value(given);
    }
    return NULL;
}

struct anvil_costs read_calibration(const char *path)
{
    struct anvil_costs costs = {.size = sizeof costs};
    json_error_t error;
    json_t *file = json_load_file(path, JSON_REJECT_DUPLICATES, &error);

    if (!file && error.line < 0)
        die("%s", error.text);
    if (!file)
        die("%s:%d: %s", path, error.line, error.text);

    const json_int_t format = json_integer_value(json_object_get(file, "calibration_format"));
    const struct field *bad = read_fields(json_object_get(file, "costs"), &costs);
    json_decref(file);
    if (!format)
        die("%s is no calibration: make one with 'anvil-bench calibrate --json'", path);
    if (format != CALIBRATION_FORMAT)
        die("%s has format %" JSON_INTEGER_FORMAT ", and this anvil-bench reads format %d", path,
            format, CALIBRATION_FORMAT);
    if (bad)
        die("%s: \"costs\" needs \"%s\", a %snumber of 0 or more", path, bad->name,
            bad->is_bytes ? "whole " : "");
    return costs;
}
