// Judge a status: how the cluster is, how many nodes it can lose, and what to raise an alarm about.

import { counted, nodes, sentence } from "./format.js";

export function healthOf({ id, role, primary, members, can_lose, writes_refused }) {
  const voters = members.filter((member) => member.voting);
  const up = voters.filter((member) => member.reachable);
  const detail = `${up.length} of ${counted(voters.length, "voter")} in touch`;
  if (role === "joining") {
    const alarm = [`Node ${id} is joining.`, "It votes once it has met the others and caught up."];
    return { tone: "warn", name: "Joining", detail, alarm };
  }
  if (primary === null && 2 * up.length <= voters.length) {
    const effect = "Writes and linearizable reads fail here until more are back.";
    const alarm = [`Node ${id} has no majority.`, `It has ${detail}. ${effect}`];
    return { tone: "bad", name: "No majority", detail, alarm };
  }
  const full = members.filter((member) => member.reachable && member.disk_full);
  const lack = full.length > 0 && `no disk space on ${nodes(full.map((member) => member.id))}`;
  if (writes_refused) {
    const remedy = "Reads and deletes still work. Free some space, or delete keys.";
    const alarm = ["Writes are refused.", `There is ${lack}. ${remedy}`];
    return { tone: "bad", name: "Disks full", detail: "writes are refused", alarm };
  }
  if (primary === null) {
    const alarm = ["There is no primary.", "Requests wait while one is elected."];
    return { tone: "warn", name: "Electing", detail, alarm };
  }
  const canLose = Math.max(0, can_lose - full.filter((member) => member.voting).length);
  if (lack) {
    const alarm = [sentence(`there is ${lack}`), "The other nodes still take writes."];
    return { tone: "warn", name: "Degraded", detail, canLose, alarm };
  }
  const whole = members.every((member) => member.reachable);
  return { tone: whole ? "good" : "warn", name: whole ? "Healthy" : "Degraded", detail, canLose };
}
