// Package telemetry makes OpenTelemetry instruments in one scope. No label may
// hold an owner or a task ID.
package telemetry

import (
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"
)

const scope = "github.com/mcptasks/mcptasks"

// Tracer returns this library's tracer from p, or from the global provider if p is nil.
func Tracer(p trace.TracerProvider) trace.Tracer {
	if p == nil {
		p = otel.GetTracerProvider()
	}
	return p.Tracer(scope)
}

// A Meter makes instruments, and gives their errors to OpenTelemetry's handler.
type Meter struct{ metric.Meter }

// NewMeter returns this library's meter from p, or from the global provider if p is nil.
func NewMeter(p metric.MeterProvider) Meter {
	if p == nil {
		p = otel.GetMeterProvider()
	}
	return Meter{p.Meter(scope)}
}

// Counter returns a counter.
func (m Meter) Counter(name, unit, description string) metric.Int64Counter {
	return Handled(m.Int64Counter(name, metric.WithUnit(unit), metric.WithDescription(description)))
}

// Level returns an observable up-down counter: a current amount, which a callback reports.
func (m Meter) Level(name, unit, description string) metric.Int64ObservableUpDownCounter {
	return Handled(m.Int64ObservableUpDownCounter(name, metric.WithUnit(unit), metric.WithDescription(description)))
}

// Histogram returns a histogram with the given bucket bounds.
func (m Meter) Histogram(name, unit, description string, bounds ...float64) metric.Float64Histogram {
	return Handled(m.Float64Histogram(name, metric.WithUnit(unit), metric.WithDescription(description), metric.WithExplicitBucketBoundaries(bounds...)))
}

// Handled gives err, if there is one, to OpenTelemetry's error handler, and returns instrument.
// OpenTelemetry returns a usable instrument even with an error.
func Handled[T any](instrument T, err error) T {
	if err != nil {
		otel.Handle(err)
	}
	return instrument
}

// TaskSeconds are histogram bounds, from a quick tool to a person who answers tomorrow.
var TaskSeconds = []float64{0.01, 0.05, 0.25, 1, 5, 15, 60, 300, 1800, 3600, 6 * 3600, 24 * 3600}

// ToolLabels labels a measurement with its service and tool.
func ToolLabels(service, tool string, more ...attribute.KeyValue) metric.MeasurementOption {
	return metric.WithAttributes(append(more, attribute.String("service", service), attribute.String("tool", tool))...)
}
