// The parts of the overview that are drawn from the nodes' recent activity.

import * as activity from "./activity.js";
import { drawMembers } from "./cluster.js";
import * as events from "./events.js";
import * as traffic from "./traffic.js";

export function draw() {
  traffic.draw();
  events.draw();
  drawMembers();
}

export const refresh = () => activity.refresh().then(draw);
