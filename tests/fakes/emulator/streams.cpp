// The stand-in driver's streams, events and graphs.
//
// Work runs only when something waits for it, and then the latest first as far as streams and events
// allow, so that a missing dependency gives wrong numbers. Times are made up. Work between two timing
// events is not run at all, which makes tuning cheap.
#include <algorithm>
#include <map>
#include <memory>
#include <set>
#include <vector>

#include "common.h"

namespace {

constexpr int INVALID_VALUE = 1, ILLEGAL_STATE = 401, UNSUPPORTED_IN_CAPTURE = 900, INVALIDATED = 901;
constexpr int UNJOINED = 904, ISOLATION = 905;

// A point in time: the work that has ended by then, and the made-up clock.
struct Point {
  std::set<long> after;
  double ms = 0;
};

struct Node {
  std::set<long> after;
  std::function<void()> work;
};

struct Graph {
  std::map<long, Node> nodes;
  double ms = 0;
  bool spoiled = false;
  std::vector<Stream*> streams;
};

struct Event {
  bool timing;
  Point point;
  Graph* capture;
};

std::map<long, Node> queued;
long next_node = 0;
thread_local Graph* capture;

void run(const std::map<long, Node>& nodes) {
  std::set<long> left;
  for (const auto& node : nodes) left.insert(node.first);
  while (!left.empty() && !context_status) {
    const long next = *std::find_if(left.rbegin(), left.rend(), [&](long id) {
      const auto& after = nodes.at(id).after;
      return std::none_of(after.begin(), after.end(), [&](long other) { return left.count(other); });
    });
    nodes.at(next).work();
    left.erase(next);
  }
}

}  // namespace

struct Stream {
  Point now, before_capture;
  Graph* capture = nullptr;

  void join(Graph* graph) {
    before_capture = now, now = {}, capture = graph;
    graph->streams.push_back(this);
  }
};

// Whether a timing event is waiting for its partner.
static thread_local bool timing;

int enqueue(Stream* stream, double ms, std::function<void()> work) {
  if (context_status) return context_status;
  if (!stream) return INVALID_VALUE;
  if (stream->capture && stream->capture->spoiled) return INVALIDATED;
  stream->now.ms += ms;
  if (timing && !stream->capture) return 0;
  (stream->capture ? stream->capture->nodes : queued)[next_node] = {stream->now.after, std::move(work)};
  stream->now.after = {next_node++};
  return 0;
}

int drain() {
  run(queued);
  queued.clear();
  return context_status;
}

int refuse_in_capture() { return capture ? (capture->spoiled = true, UNSUPPORTED_IN_CAPTURE) : 0; }

extern "C" {

int cuStreamCreate(Stream** stream, unsigned) { LOCKED; return count("streams", 1), *stream = new Stream, 0; }
int cuStreamDestroy_v2(Stream* stream) { LOCKED; return count("streams", -1), delete stream, 0; }

int cuStreamSynchronize(Stream* stream) {
  LOCKED;
  timing = false;
  return stream->capture ? refuse_in_capture() : drain();
}

int cuEventCreate(Event** event, unsigned flags) { LOCKED; return count("events", 1), *event = new Event{!(flags & 2), {}, nullptr}, 0; }
int cuEventDestroy_v2(Event* event) {
  LOCKED;
  if (event->timing) timing = false;
  return count("events", -1), delete event, 0;
}

int cuEventRecord(Event* event, Stream* stream) {
  LOCKED;
  event->point = stream->now, event->capture = stream->capture;
  if (event->timing) timing = !timing;
  return context_status;
}

int cuEventElapsedTime(float* ms, Event* start, Event* end) {
  LOCKED;
  if (!start->timing || !end->timing || start->capture || end->capture) return INVALID_VALUE;
  return *ms = end->point.ms - start->point.ms, context_status;
}

int cuStreamWaitEvent(Stream* stream, Event* event, unsigned) {
  LOCKED;
  if (event->capture && !stream->capture) stream->join(event->capture);
  if (event->capture != stream->capture) return stream->capture->spoiled = true, ISOLATION;
  stream->now.after.insert(event->point.after.begin(), event->point.after.end());
  stream->now.ms = std::max(stream->now.ms, event->point.ms);
  return context_status;
}

int cuStreamBeginCapture_v2(Stream* stream, int) {
  LOCKED;
  if (stream->capture) return ILLEGAL_STATE;
  return stream->join(capture = new Graph), 0;
}

int cuStreamEndCapture(Stream* stream, Graph** result) {
  std::lock_guard<std::recursive_mutex> guard(driver_lock);
  if (!stream->capture || stream->capture->streams[0] != stream) return ILLEGAL_STATE;
  std::unique_ptr<Graph> graph(stream->capture);
  std::set<long> joined = stream->now.after;
  for (auto node = graph->nodes.rbegin(); node != graph->nodes.rend(); node++) {
    if (joined.count(node->first)) joined.insert(node->second.after.begin(), node->second.after.end());
  }
  graph->ms = stream->now.ms;
  for (Stream* member : graph->streams) member->now = member->before_capture, member->capture = nullptr;
  capture = *result = nullptr;
  FAULTS;
  if (graph->spoiled) return INVALIDATED;
  if (joined.size() < graph->nodes.size()) return UNJOINED;
  return count("graphs", 1), *result = graph.release(), 0;
}

typedef std::shared_ptr<const Graph> Replay;

int cuGraphInstantiate(Replay** replay, Graph* graph, void*, char*, size_t) {
  LOCKED;
  return count("graphs", 1), *replay = new Replay(new Graph(*graph)), 0;
}

int cuGraphLaunch(Replay* replay, Stream* stream) {
  LOCKED;
  count("replays", 0);
  return enqueue(stream, (*replay)->ms, [graph = *replay] { run(graph->nodes); });
}

int cuGraphDestroy(Graph* graph) { LOCKED; return count("graphs", -1), delete graph, 0; }
int cuGraphExecDestroy(Replay* replay) { LOCKED; return count("graphs", -1), delete replay, 0; }

}  // extern "C"
