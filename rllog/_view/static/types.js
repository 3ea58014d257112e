/** @file The shapes of the server's answers, as rllog/_view/viewer.py gives them. */

/**
 * @typedef {object} Sweep
 * @property {string} location
 * @property {string} stamp It changes whenever any run does.
 * @property {string} error What is wrong with the filter or the grouping, if anything.
 * @property {string[]} notices What could not be read.
 * @property {{where: string[], by: string[], task: ?string[], pool: string[]}} choice
 * @property {string[]} keys The hparams that differ.
 * @property {string[]} groupKeys
 * @property {string[]} taskKeys
 * @property {number} total How many runs there are before the filter.
 * @property {string[]} runs
 * @property {string[]} stamps One for each run.
 * @property {Record<string, number>} statuses
 * @property {Labelled[]} groups
 * @property {Labelled[]} panels
 * @property {string} cells It changes with which runs make a line together.
 * @property {Metric[]} metrics The most wanted first.
 */

/** @typedef {{label: string, runs: string[]}} Labelled */
/** @typedef {{name: string, stamp: string, panels: number[]}} Metric */
/** @typedef {(?number)[]} Values Null is a value that is not finite. */

/**
 * @typedef {object} Line The seeds of one setting, or one run.
 * @property {string[]} runs
 * @property {number[]} x
 * @property {Values} y
 * @property {Values} [low]
 * @property {Values} [high]
 * @property {number[]} [n]
 * @property {Values} range What the y axis should span for it.
 * @property {{run: string, x: number[], y: Values}[]} [parts] Runs that go beyond the line.
 * @property {Mark[]} marks
 */

/**
 * @typedef {object} Mark
 * @property {"spike" | "diverged" | "not finite" | "resumed" | "gap"} kind
 * @property {string} run
 * @property {number} x
 * @property {number} end
 * @property {number} step
 * @property {number} lastStep
 * @property {?number} value
 */

/** @typedef {{lines: Line[], singles: Line[], caption: string, notes: string[]}} Curves */

/**
 * @typedef {object} Table
 * @property {{label: string, kind: "fact" | "hparam" | "metric"}[]} columns
 * @property {Row[]} rows
 */

/**
 * @typedef {object} Row
 * @property {string} run
 * @property {string} status
 * @property {[string, number | string | null][]} cells Each one's text, and what it sorts by.
 * @property {string[]} tags
 */

/**
 * @typedef {object} Ranking
 * @property {string[]} keys
 * @property {Standing[]} rows
 * @property {string[]} legend
 * @property {string[]} notes
 * @property {boolean} isCutShort Whether runs are scored where the shortest setting ends.
 */

/**
 * @typedef {object} Standing
 * @property {string[]} values
 * @property {?number} center
 * @property {?number} low
 * @property {?number} high
 * @property {number} n
 * @property {Values} scores Those of its runs.
 * @property {boolean} flagged
 * @property {string[]} runs The best first.
 */

/** @typedef {{sections: {title: string, lines: [string, string][][]}[]}} Story */
/** @typedef {{series: {name: string, items: Item[]}[], histograms: HeatMap[]}} Media */
/** @typedef {{id: string, step: number, form: "video" | "image" | "text", file?: string}} Item */

/**
 * @typedef {object} HeatMap
 * @property {string} name
 * @property {number} low
 * @property {number} high
 * @property {number[]} columns For each, the place of its histogram among `items`.
 * @property {{step: number, min: number, mean: ?number, max: number, levels: number[]}[]} items
 */

export {};
