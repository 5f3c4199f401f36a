// Draws a Timeline (bsviz/replay/timeline.py) or a MeasuredTimeline (measured.py). All its launches share
// one time axis, so a switch visibly moves the end of the launch.
const SWITCHES = ["longest_first", "splits_rows"];
const USUAL = "#0072B2", LONG = "#D55E00", CHOSEN = "#E69F00", IDLE = "rgba(138, 143, 152, 0.25)";
// A row is drawn as long if it has more than this many times the mean row's tiles.
const LONG_ROW_FACTOR = 2;
const CHART_PIXELS = 300;

const whole = (number) => number.toLocaleString("en-US");
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
const microseconds = (time) => `${time.toLocaleString("en-US", { maximumFractionDigits: 1 })} µs`;

const SIMULATED = {
  title: "Simulated time",
  axis: "Simulated time, in steps",
  duration: (steps) => counted(steps, "step"),
  moment: (step) => `step ${whole(step)}`,
};
const MEASURED = {
  title: "Time with stamps",
  axis: "Measured time since the first task started, in µs",
  duration: microseconds,
  moment: microseconds,
};

const lengthOf = (launch) => launch.steps ?? launch.microseconds;

// A simulated task has no times of its own. It starts when its worker's last task ends.
function barsOf({ workers }) {
  return workers.flatMap((tasks, worker) => {
    let free = 0;
    return tasks.map(([head, row, tiles, start = free, end = start + tiles + 1]) => {
      free = end;
      return { worker, head, row, tiles, start, end };
    });
  });
}

class View {
  constructor(root, timeline) {
    Object.assign(this, { root, timeline, row: null, find: (selector) => root.querySelector(selector) });
    this.launches = timeline.launches ?? timeline.simulations;
    this.words = timeline.launches ? MEASURED : SIMULATED;
    this.find(".kind").textContent = this.words.title;
    this.find(".axis").textContent = this.words.axis;
    this.find(".tile").textContent = timeline.tile.join("×");
    this.workerCount = this.launches[0].workers.length;
    this.rowCount = Math.ceil(timeline.seq_len / timeline.tile[0]);
    this.longest = Math.max(1, ...this.launches.map(lengthOf));
    this.rowTiles = new Array(this.rowCount).fill(0);
    for (const { head, row, tiles } of barsOf(this.launches[0])) {
      if (head === 0) this.rowTiles[row] += tiles;
    }
    this.meanTiles = this.rowTiles.reduce((sum, tiles) => sum + tiles) / this.rowCount;
    // Lanes of whole pixels stay sharp.
    const lanePixels = Math.max(1, Math.floor(CHART_PIXELS / this.workerCount));
    this.find("canvas").style.height = `${Math.min(2 * CHART_PIXELS, lanePixels * this.workerCount)}px`;
    this.find("img").src = timeline.picture;
    for (const name of SWITCHES) {
      Object.assign(this.find(`[name=${name}]`), { checked: timeline[name], onchange: () => this.update() });
    }
    this.listen();
    this.drawTicks();
    this.update();
  }

  listen() {
    const canvas = this.find("canvas"), image = this.find("img"), { tile, tokens } = this.timeline;
    canvas.onpointermove = canvas.onpointerdown = ({ offsetX, offsetY }) => {
      const time = (offsetX / canvas.clientWidth) * this.longest;
      const lane = Math.floor((offsetY / canvas.clientHeight) * this.workerCount);
      const bar = this.bars.find((each) => this.laneOf(each) === lane && each.start <= time && time < each.end);
      this.choose(bar?.row ?? null, bar);
    };
    image.onpointermove = image.onpointerdown = ({ offsetY }) =>
      this.choose(Math.floor(((offsetY / image.clientHeight) * tokens) / tile[0]));
    canvas.onmouseleave = canvas.onblur = image.onmouseleave = () => this.choose(null);
    canvas.onkeydown = (event) => {
      const direction = { ArrowUp: -1, ArrowDown: 1 }[event.key];
      if (!direction) return;
      event.preventDefault();
      this.choose(((this.row ?? (direction > 0 ? -1 : 0)) + direction + this.rowCount) % this.rowCount);
    };
  }

  // Consecutive workers are on different multiprocessors. Those of one multiprocessor are drawn together.
  laneOf({ worker }) {
    const { multiprocessors } = this.timeline;
    return (worker % multiprocessors) * (this.workerCount / multiprocessors) + Math.floor(worker / multiprocessors);
  }

  update() {
    const isSet = (launch) => SWITCHES.every((name) => launch[name] === this.find(`[name=${name}]`).checked);
    this.launch = this.launches.find(isSet);
    this.bars = barsOf(this.launch);
    this.find(".steps").textContent = this.words.duration(lengthOf(this.launch));
    this.find(".idle").textContent = `${(100 * this.launch.idle_share).toFixed(1)}%`;
    this.find(".story").textContent = this.story();
    this.choose(this.row);
  }

  story() {
    const { bars, workerCount, launch, launch: { splits_rows, merged_rows } } = this;
    if (!bars.length) return "The pattern allows no pair, so there is no task.";
    const last = bars.filter(({ end }) => end === lengthOf(launch)).reduce((a, b) => (a.tiles >= b.tiles ? a : b));
    return [
      `${counted(bars.length, "task")} ${bars.length === 1 ? "runs" : "run"} on ${whole(workerCount)} workers.`,
      bars.length < workerCount ? "There are fewer tasks than workers, so some workers get none." : "",
      `The last task to finish is in row ${whole(last.row)} of the tiles. It starts at ${this.words.moment(last.start)} and `
        + `has ${counted(last.tiles, "tile")}.`,
      merged_rows ? `A second, short kernel then merges the parts of ${counted(merged_rows, "split row")}; its time is not included.` : "",
      splits_rows && !merged_rows ? "No row is long enough to be split." : "",
    ].join(" ");
  }

  choose(row, bar) {
    const { tile: [side], tokens, seq_len, multiprocessors } = this.timeline, band = this.find(".band");
    this.row = row !== null && row >= 0 && row < this.rowCount ? row : null;
    band.hidden = this.row === null;
    let status = "Point at a task, or at a row of the pattern.";
    if (this.row !== null) {
      Object.assign(band.style, { top: `${(100 * row * side) / tokens}%`, height: `${(100 * side) / tokens}%` });
      status = `Row ${whole(row)} holds queries ${whole(row * side)} to ${whole(Math.min((row + 1) * side, seq_len) - 1)} `
        + `and has ${counted(this.rowTiles[row], "tile")}.`;
    }
    if (bar) {
      status += ` This task computes ${whole(bar.tiles)} of them for head ${bar.head}, on multiprocessor `
        + `${bar.worker % multiprocessors}, in ${this.words.duration(bar.end - bar.start)}.`;
    }
    this.find(".status").textContent = status;
    this.draw();
  }

  draw() {
    const canvas = this.find("canvas"), ratio = devicePixelRatio;
    const width = Math.round(canvas.clientWidth * ratio), height = Math.round(canvas.clientHeight * ratio);
    const context = Object.assign(canvas, { width, height }).getContext("2d");
    const lane = height / this.workerCount, x = (time) => Math.round((time / this.longest) * width);
    const y = (nth) => (lane >= 1 ? Math.round(nth * lane) : nth * lane);
    const laneGap = lane >= 8 * ratio ? 3 * ratio : 0;
    const font = `${12 * ratio}px ${getComputedStyle(canvas).fontFamily}`;
    Object.assign(context, { fillStyle: IDLE, font, textAlign: "center", textBaseline: "middle" });
    context.fillRect(0, 0, x(lengthOf(this.launch)), height);
    for (const bar of this.bars) {
      const isLong = this.rowTiles[bar.row] > LONG_ROW_FACTOR * this.meanTiles, nth = this.laneOf(bar);
      const left = x(bar.start), length = x(bar.end) - left, gap = length >= 4 * ratio ? ratio : 0;
      context.fillStyle = bar.row === this.row ? CHOSEN : isLong ? LONG : USUAL;
      context.fillRect(left, y(nth), length - gap, y(nth + 1) - y(nth));
      if (lane >= 16 * ratio && context.measureText(bar.row).width + 4 * ratio < length) {
        context.fillStyle = "white";
        context.fillText(bar.row, left + length / 2, y(nth + 0.5));
      }
    }
    for (let nth = 1; laneGap && nth < this.workerCount; nth++) {
      context.clearRect(0, y(nth) - laneGap / 2, width, laneGap);
    }
  }

  drawTicks() {
    const rough = Math.max(1, this.longest / 7), decade = 10 ** Math.floor(Math.log10(rough));
    const distance = [1, 2, 5, 10].find((factor) => factor * decade >= rough) * decade;
    this.find(".ticks").replaceChildren(...Array.from({ length: Math.floor(this.longest / distance) + 1 }, (_, nth) => {
      const tick = Object.assign(document.createElement("span"), { textContent: whole(nth * distance) });
      tick.style.left = `${(100 * nth * distance) / this.longest}%`;
      return tick;
    }));
  }
}

export default function ({ data: { json, picture, tokens }, parentElement }) {
  const root = parentElement.querySelector(".timeline");
  // A rerun that sends the same timeline must not reset the switches.
  if (root.data !== json + picture) {
    Object.assign(root, { data: json + picture, view: new View(root, { ...JSON.parse(json), picture, tokens }) });
  }
  const resizing = new ResizeObserver(() => root.view.draw());
  resizing.observe(root.querySelector("canvas"));
  return () => resizing.disconnect();
}
