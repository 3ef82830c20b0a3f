const hue = (classId) => ((classId * 0.382) % 1) * 360;

/** The same as `colour` in pen.py. */
export const colour = (classId) => `hsl(${hue(classId)} 90% 60%)`;

/** Text on that colour: black, except on the dark blues and violets. */
export const ink = (classId) => (hue(classId) > 222 && hue(classId) < 274 ? "#fff" : "#000");
